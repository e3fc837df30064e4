package main

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"longshore.dev/bench/widget"
)

// sample holds the times of one change: sent, stored, answered by a child, and reported in the status.
type sample struct {
	Sent   float64 `json:"sent"`
	Stored float64 `json:"stored"`
	Child  float64 `json:"child"`
	Status float64 `json:"status"`
}

type write struct {
	at    float64
	value []byte
}

// observer hands etcd's writes under one prefix to whoever waits for them.
type observer struct{ waiting sync.Map }

// observe routes each write by what `route` makes of the rest of its key.
func observe(prefix string, route func(string) string) *observer {
	o, changes := &observer{}, watch(ctx, prefix)
	go func() {
		for response := range changes {
			at := now()
			check(response.Err())
			for _, event := range response.Events {
				if writes, found := o.waiting.Load(route(string(event.Kv.Key[len(prefix):]))); found {
					select {
					case writes.(chan write) <- write{at, event.Kv.Value}:
					default:
					}
				}
			}
		}
	}()
	return o
}

// expect returns a function that gives the time of the key's next write that holds `text`.
func (o *observer) expect(key, text string) func() float64 {
	writes := make(chan write, 16)
	o.waiting.Store(key, writes)
	return func() float64 {
		for {
			if w := <-writes; bytes.Contains(w.value, []byte(text)) {
				return w.at
			}
		}
	}
}

// paced makes changes on a fixed schedule, so that a slow answer does not hold back the next change. A change
// that must wait for the previous one to its object is timed from when it was due.
func paced(change func(object, turn int, s *sample)) []*sample {
	samples := []*sample{}
	var running sync.WaitGroup
	defer running.Wait()
	busy, start := make([]sync.Mutex, *among), time.Now()
	for turn := 0; *count == 0 || turn < *count; turn++ {
		select {
		case <-stopped.Done():
			return samples
		case <-time.After(time.Until(start.Add(time.Duration(turn) * *interval))):
		}
		s, object := &sample{Sent: now()}, turn%*among
		samples = append(samples, s)
		running.Go(func() {
			busy[object].Lock()
			defer busy[object].Unlock()
			change(*from+object, turn, s)
		})
	}
	return samples
}

func mergePatch(object client.Object, format string, values ...any) {
	check(api.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, values...))))
}

// probe changes the text of widgets through the API server.
func probe() any {
	whole := func(key string) string { return key }
	owners, owned := observe(widgets.prefix, whole), observe(children.prefix, whole)
	run := time.Now().UnixNano()
	if *untilServed {
		<-begun.Done()
	}
	active := cmp.Or(*spread, *namespaces)
	return paced(func(object, turn int, s *sample) {
		number := object%active**stride + object/active**namespaces
		key, text := keyOf(number), padded(fmt.Sprintf("%d-%d", run, turn))
		nextOwner, nextChild := owners.expect(key.String(), text), owned.expect(key.String(), text)
		w := &widget.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
		mergePatch(w, `{"spec":{"text":%q}}`, text)
		s.Stored, s.Child, s.Status = nextOwner(), nextChild(), nextOwner()
		if *untilServed {
			stop()
		}
	})
}

// relabel moves namespaces to another team, whose RoleBinding counts as the child.
func relabel() any {
	bindings := observe("/registry/rolebindings/", func(key string) string { return key[:strings.Index(key, "/")] })
	return paced(func(number, _ int, s *sample) {
		name, team := fmt.Sprintf("tenant-%d", number), fmt.Sprintf("team-%03d", (number+*shift)%*teams)
		nextBinding := bindings.expect(name, team)
		mergePatch(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, `{"metadata":{"labels":{"team":%q}}}`, team)
		s.Child = nextBinding()
	})
}
