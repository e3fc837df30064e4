package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"longshore.dev/bench/widget"
)

const (
	textLength = 256
	// etcd accepts 128 operations in a transaction.
	batchSize = 100
)

type kind struct {
	prefix string
	empty  client.Object
}

var (
	widgets  = kind{"/registry/" + widget.Kind.Group + "/widgets/", &widget.Widget{}}
	children = kind{"/registry/configmaps/", &corev1.ConfigMap{}}
)

// keyOf has one length for every number, so that it can be replaced inside protobuf.
func keyOf(number int) client.ObjectKey {
	return client.ObjectKey{Namespace: fmt.Sprintf("bench-%04d", number%*namespaces), Name: fmt.Sprintf("widget-%07d", number)}
}

func padded(text string) string {
	return text + strings.Repeat(".", textLength-len(text))
}

// template holds the bytes that the API server stored for widget 0.
type template struct {
	Fresh, Converged, Child []byte
	UID, ChildUID           string
}

func readTemplate() (t template) {
	check(json.Unmarshal(must(os.ReadFile(*templateFile)), &t))
	return t
}

// copyFor gives stored bytes the name, namespace and uids of another widget.
func (t template) copyFor(number int, stored []byte) string {
	original, key := keyOf(0), keyOf(number)
	for _, swap := range [][2]string{
		{original.Name, key.Name},
		{original.Namespace, key.Namespace},
		{t.UID, fmt.Sprintf("%s%012d", t.UID[:24], number)},
		{t.ChildUID, fmt.Sprintf("%s%012d", t.ChildUID[:24], number)},
	} {
		stored = bytes.ReplaceAll(stored, []byte(swap[0]), []byte(swap[1]))
	}
	return string(stored)
}

// put writes copies in one transaction, and returns its revision.
func (t template) put(k kind, stored []byte, first, end int) int64 {
	var puts []etcd.Op
	for number := first; number < end; number++ {
		puts = append(puts, etcd.OpPut(k.prefix+keyOf(number).String(), t.copyFor(number, stored)))
	}
	return must(store.Txn(ctx).Then(puts...).Commit()).Header.Revision
}

// capture takes one widget through its life on the API server, and saves what etcd held at each step.
func capture() any {
	key := keyOf(0)
	stored := func(k kind) []byte { return must(store.Get(ctx, k.prefix+key.String())).Kvs[0].Value }
	w := &widget.Widget{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		Spec:       widget.Spec{Text: padded(key.Name)},
	}
	check(api.Create(ctx, w))
	t := template{Fresh: stored(widgets), UID: string(w.UID)}
	t.ChildUID = string(writeByApply(w).UID)
	t.Converged, t.Child = stored(widgets), stored(children)
	check(os.WriteFile(*templateFile, must(json.Marshal(t)), 0o600))
	return clearAll()
}

// awaitCache returns once the API server's watch cache has, or has lost, an object.
func awaitCache(k kind, key client.ObjectKey, present bool) {
	cached := &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}}
	for {
		err := api.Get(ctx, key, k.empty, cached)
		check(client.IgnoreNotFound(err))
		if (err == nil) == present {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// seed writes converged objects straight into etcd.
func seed() any {
	t, end := readTemplate(), *from+*count
	for first := *from; first < end; first += batchSize {
		batchEnd := min(first+batchSize, end)
		t.put(children, t.Child, first, batchEnd)
		t.put(widgets, t.Converged, first, batchEnd)
		// An API server that falls far behind etcd drops its cache and lists again.
		if batchEnd == end || batchEnd%(10*batchSize) == 0 {
			awaitCache(children, keyOf(batchEnd-1), true)
			awaitCache(widgets, keyOf(batchEnd-1), true)
		}
	}
	return nil
}

func clearAll() any {
	for _, k := range []kind{widgets, children} {
		prefix := k.prefix + "bench-"
		keys := must(store.Get(ctx, prefix, etcd.WithPrefix(), etcd.WithKeysOnly())).Kvs
		if len(keys) == 0 {
			continue
		}
		must(store.Delete(ctx, prefix, etcd.WithPrefix()))
		namespace, name, _ := strings.Cut(string(keys[len(keys)-1].Key[len(k.prefix):]), "/")
		awaitCache(k, client.ObjectKey{Namespace: namespace, Name: name}, false)
	}
	return nil
}
