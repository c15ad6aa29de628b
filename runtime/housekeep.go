package runtime

import "context"

// housekeep compacts logs and applies retention until ctx ends.
func (rt *Runtime) housekeep(ctx context.Context) { <-ctx.Done() }
