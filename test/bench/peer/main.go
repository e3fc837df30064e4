// The controller that Longshore is compared with: controller-runtime, tuned for this workload.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"longshore.dev/bench/widget"
)

var (
	listen      = flag.String("listen", "127.0.0.1:0", "address of /metrics")
	concurrency = flag.Int("concurrency", 16, "reconciles at once")
	wait        = flag.Duration("wait", 0, "how long each reconcile waits, as if on I/O")
	lease       = flag.Duration("lease", 15*time.Second, "the leader's lease; renewals keep their default proportions to it")
)

type reconciler struct{ client.Client }

func (r reconciler) converge(ctx context.Context, request ctrl.Request, w *widget.Widget) error {
	time.Sleep(*wait)
	if err := r.ensureChild(ctx, request, w); err != nil {
		return err
	}
	if !w.MarkReady() {
		return nil
	}
	return r.Status().Update(ctx, w)
}

func (r reconciler) ensureChild(ctx context.Context, request ctrl.Request, w *widget.Widget) error {
	desired, current := w.Child(), &corev1.ConfigMap{}
	switch err := r.Get(ctx, request.NamespacedName, current); {
	case apierrors.IsNotFound(err):
		return r.Create(ctx, desired)
	case err != nil:
		return err
	case !metav1.IsControlledBy(current, w):
		return fmt.Errorf("the ConfigMap %s has another controller", request)
	case maps.Equal(current.Data, desired.Data):
		return nil
	}
	current.Data = desired.Data
	return r.Update(ctx, current)
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	w := &widget.Widget{}
	if err := r.Get(ctx, request.NamespacedName, w); err != nil || w.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	err := r.converge(ctx, request, w)
	if apierrors.IsConflict(err) {
		// The cache is behind our own write.
		return ctrl.Result{RequeueAfter: 5 * time.Millisecond}, nil
	}
	return ctrl.Result{}, err
}

// resyncOnSignal queues every widget on SIGUSR1, at the priority that controller-runtime gives a resync.
func (r reconciler) resyncOnSignal(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	low := priorityqueue.AddOpts{Priority: new(handler.LowPriority)}
	go func() {
		for range signals {
			var list widget.WidgetList
			if err := r.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
				log.Fatal(err)
			}
			for i := range list.Items {
				request := ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])}
				queue.(priorityqueue.PriorityQueue[ctrl.Request]).AddWithOpts(low, request)
			}
		}
	}()
	return nil
}

func run() error {
	config := ctrl.GetConfigOrDie()
	config.QPS = -1
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                        widget.Scheme(),
		Cache:                         cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Metrics:                       metricsserver.Options{BindAddress: *listen},
		LeaderElection:                true,
		LeaderElectionID:              "peer",
		LeaderElectionNamespace:       "default",
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 lease,
		RenewDeadline:                 new(*lease * 10 / 15),
		RetryPeriod:                   new(*lease * 2 / 15),
	})
	if err != nil {
		return err
	}
	r := reconciler{manager.GetClient()}
	// Only this controller creates children, and every widget is reconciled at start.
	unlessCreated := predicate.Funcs{CreateFunc: func(event.CreateEvent) bool { return false }}
	err = ctrl.NewControllerManagedBy(manager).
		For(&widget.Widget{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}, builder.WithPredicates(unlessCreated)).
		WatchesRawSource(source.Func(r.resyncOnSignal)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: *concurrency,
			EnableWarmup:            new(true),
			// The default of two minutes is too short for 100,000 widgets on a slow machine.
			CacheSyncTimeout: 10 * time.Minute,
		}).
		Complete(r)
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
