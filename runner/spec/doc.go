// Package spec turns a job file into a checked, inert plan. It starts nothing and needs no root.
//
// A job's values can depend on what happens in the run (a parent's metrics, proposed parameters), and a job can plan
// a million nodes. So the plan is unfolded one step at a time, by whoever walks the tree:
//
//	job, err := spec.Load(path, overrides)
//	for root := range job.Roots() {
//		tree, err := root.Tree()                    // the container
//		work, err := root.Work()                    // the warm-up
//		for _, group := range root.Groups() {
//			fan, err := root.Expand(group, metrics) // once the parent's steps have run
//			for child := range fan.Children() {
//				work, err := child.Work()           // its steps, with every ${{ }} filled in
//			}
//		}
//	}
//
// Load reports every mistake that can be known before the run. Tree, Work and Expand check again with the values
// that came late; their errors are Problems too, and concern that node alone. Everything here is immutable once it
// has been returned, and safe for concurrent use.
package spec
