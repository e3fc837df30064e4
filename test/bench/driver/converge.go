package main

import (
	"encoding/json"
	"log"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"longshore.dev/bench/widget"
)

const (
	// New widgets arrive at up to 2,000 a second, which is faster than they can be served.
	arrivalInterval = time.Second / 2000
	arrivalLanes    = 32
)

// writeByApply sends the two writes that Longshore sends for a new widget.
func writeByApply(w *widget.Widget) *corev1.ConfigMap {
	manager := client.FieldOwner("longshore-widget")
	child := w.Child()
	child.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}
	check(api.Patch(ctx, child, client.RawPatch(types.ApplyPatchType, must(json.Marshal(child))), manager, client.ForceOwnership))
	w.MarkReady()
	patch := must(json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": w.UID, "resourceVersion": w.ResourceVersion},
		"status":   w.Status,
	}))
	check(api.Status().Patch(ctx, w, client.RawPatch(types.MergePatchType, patch), manager))
	return child
}

// writeByCreate sends the two writes that the peer sends for a new widget.
func writeByCreate(w *widget.Widget) *corev1.ConfigMap {
	child := w.Child()
	check(api.Create(ctx, child))
	w.MarkReady()
	w.ManagedFields = nil
	check(api.Status().Update(ctx, w))
	return child
}

type arrival struct {
	number   int
	revision int64
}

func writeDirectly(t template, arrivals <-chan arrival) {
	write := map[string]func(*widget.Widget) *corev1.ConfigMap{"apply": writeByApply, "create": writeByCreate}[*direct]
	if write == nil {
		log.Fatalf("-direct must be apply or create, not %q", *direct)
	}
	for a := range arrivals {
		w := &widget.Widget{}
		check(json.Unmarshal([]byte(t.copyFor(a.number, t.Fresh)), w))
		w.ResourceVersion = strconv.FormatInt(a.revision, 10)
		write(w)
	}
}

// converge adds new widgets, and returns the milliseconds until each has had its status written, or it is stopped.
func converge() any {
	t, end := readTemplate(), *from+*count
	arrivals := make(chan arrival, *count)
	if *direct != "" {
		for range *concurrency {
			go writeDirectly(t, arrivals)
		}
	}
	changes := watch(stopped, widgets.prefix)
	start := now()
	// Each gets a revision of its own, as from the API server: a watch that resumes skips the rest of a revision.
	for lane := range arrivalLanes {
		go func() {
			ticks := time.Tick(arrivalLanes * arrivalInterval)
			for number := *from + lane; number < end; number += arrivalLanes {
				arrivals <- arrival{number, t.put(widgets, t.Fresh, number, number+1)}
				<-ticks
			}
		}()
	}
	for done := 0; done < *count; {
		response, open := <-changes
		if !open {
			break
		}
		check(response.Err())
		for _, event := range response.Events {
			if event.Kv.Version == 2 {
				done++
			}
		}
	}
	return now() - start
}
