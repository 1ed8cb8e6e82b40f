// Package fault lets a test make any one labelled step of a set-up fail.
package fault

import "sync/atomic"

var hook atomic.Pointer[func(label string) error]

// At returns the error that a test wants from the step, and nil outside tests.
func At(label string) error {
	if decide := hook.Load(); decide != nil {
		return (*decide)(label)
	}
	return nil
}

// Inject has decide asked at every step of this process, until stop is called.
func Inject(decide func(label string) error) (stop func()) {
	hook.Store(&decide)
	return func() { hook.Store(nil) }
}
