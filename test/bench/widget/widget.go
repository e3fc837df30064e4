// Package widget is the benchmark's workload in Go. ../workload.ts is the same workload for Longshore.
package widget

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

var Kind = schema.GroupVersionKind{Group: "bench.longshore.dev", Version: "v1", Kind: "Widget"}

type Spec struct {
	Text string `json:"text"`
}

type Status struct {
	ConfigMap          string             `json:"configMap,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status,omitzero"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	out := *w
	w.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &out
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	out := WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: make([]Widget, len(l.Items))}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopyObject().(*Widget)
	}
	return &out
}

// Scheme has the built-in kinds and Widget.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(Kind.GroupVersion(), &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, Kind.GroupVersion())
	return scheme
}

// Child is the ConfigMap that the widget should own.
func (w *Widget) Child() *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       w.Namespace,
			Name:            w.Name,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(w, Kind)},
		},
		Data: map[string]string{"text": w.Spec.Text},
	}
}

// MarkReady sets the status of a converged widget, and reports whether that changed it.
func (w *Widget) MarkReady() bool {
	changed := w.Status.ConfigMap != w.Name || w.Status.ObservedGeneration != w.Generation
	w.Status.ConfigMap, w.Status.ObservedGeneration = w.Name, w.Generation
	ready := metav1.Condition{
		Type:               "Ready",
		Status:             metav1.ConditionTrue,
		Reason:             "Reconciled",
		ObservedGeneration: w.Generation,
	}
	return meta.SetStatusCondition(&w.Status.Conditions, ready) || changed
}
