package history

import (
	"iter"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime"
)

// Window is the part of a conversation that goes into a request. Set Budget, and
// Remembered if the session has a cut, call Add until it has enough, and then Fit.
type Window struct {
	// Runs has the cut's edits made.
	Runs Runs
	// Cut keeps of Remembered only what concerns the runs that were added.
	Cut, Remembered Cut
	// Budget is the most that Runs may hold, in tokens.
	Budget int
	// counted is the size of what was added, with each large run at what it could be cut to.
	counted int
}

// Load gives as much of a conversation as fits in budget tokens, for an agent that remembers no cut.
func Load(newestFirst iter.Seq2[runtime.Exchange, error], budget int) (Runs, error) {
	w := Window{Budget: budget}
	for run, err := range newestFirst {
		if err != nil {
			return nil, err
		}
		if !w.Add(withoutSuspectFiles(run)) {
			break
		}
	}
	return w.Runs.Within(budget), nil
}

// Within gives as much of r as fits in budget tokens.
func (r Runs) Within(budget int) Runs {
	if len(r) == 0 || r.Tokens() <= budget {
		return r
	}
	return Window{Runs: r, Budget: budget}.reduced(budget, budget).Runs
}

// Add takes the next older run, and reports whether one before it could count.
func (w *Window) Add(run runtime.Exchange) (more bool) {
	current := len(w.Runs) == 0
	if current {
		w.Cut.Edits = map[string]Edit{}
	}
	w.Cut.From = w.Remembered.From
	for _, m := range run.Messages {
		if edit, ok := w.Remembered.Edits[m.ID]; ok {
			w.Cut.Edits[m.ID] = edit
		}
		for _, file := range filesOf(m) {
			if edit, ok := w.Remembered.Edits[FileKey(file)]; ok {
				w.Cut.Edits[FileKey(file)] = edit
			}
		}
	}
	run.Messages = edited(run.Messages, w.Cut.Edits, current)
	if tokens(run.Messages) > 2*w.Budget {
		// It will be cut further in any case, and need not be held whole until then.
		edits := shortening(run.Messages, 2*w.Budget)
		w.Cut, run.Messages = w.Cut.with(edits), edited(run.Messages, edits, current)
	}
	if current || len(run.Messages) > 0 {
		w.Runs = append(w.Runs, run)
	}
	w.counted += min(tokens(run.Messages), max(w.Budget/8, leastBytes))
	return (w.Cut.From == "" || run.RunID != w.Cut.From) && w.counted <= w.Budget
}

// Fit gives w if it is within its budget. If not, it cuts so much at once that the next
// dozen runs of the usual size fit too, but keeps between a quarter and a half.
func (w Window) Fit() Window {
	size := w.Runs.Tokens()
	if size <= w.Budget {
		return w
	}
	sizes := make([]int, len(w.Runs))
	for i, run := range w.Runs {
		sizes[i] = tokens(run.Messages)
	}
	slices.Sort(sizes)
	const runsToCome = 12
	keep := min(max(w.Budget-(runsToCome+1)*sizes[len(sizes)/2], w.Budget/4), w.Budget/2)
	return w.reduced(keep, w.Budget*3/4)
}

// reduced takes runs until the whole ones among them hold keep tokens, within limit in all.
// A run that would fill most of what is left is shortened, so that those before it can stay.
func (w Window) reduced(keep, limit int) Window {
	next := Window{Cut: w.Cut, Budget: w.Budget}
	whole := 0
	for i, run := range w.Runs {
		size := tokens(run.Messages)
		room := limit * 3 / 4
		if i > 0 && !slices.ContainsFunc(run.Messages, Answered) {
			room = limit / 4
		}
		if size <= room || size <= min(limit, leastBytes) {
			whole += size
		} else {
			edits := shortening(run.Messages, room)
			size = tokens(edited(run.Messages, edits, false))
			if i > 0 && size > limit {
				break
			}
			next.Cut, run.Messages = next.Cut.with(edits), edited(run.Messages, edits, i == 0)
		}
		next.Runs, limit = append(next.Runs, run), limit-size
		if whole >= keep && i > 0 {
			break
		}
	}
	next = next.newest(len(next.Runs) - 1)
	// A large prompt is sent whole. The runs that it pushes out come back once it has been cut.
	for size := next.Runs.Tokens(); size > w.Budget && len(next.Runs) > 1; {
		last := len(next.Runs) - 1
		size, next.Runs = size-tokens(next.Runs[last].Messages), next.Runs[:last]
	}
	return next
}

// newest keeps the current run, and n before it.
func (w Window) newest(n int) Window {
	w.Runs = w.Runs[:n+1]
	w.Cut.From = w.Runs[n].RunID
	return w
}

// with gives w with further edits made.
func (w Window) with(edits map[string]Edit) Window {
	next := Window{Cut: w.Cut.with(edits), Budget: w.Budget}
	for i, run := range w.Runs {
		if run.Messages = edited(run.Messages, edits, i == 0); i == 0 || len(run.Messages) > 0 {
			next.Runs = append(next.Runs, run)
		}
	}
	return next
}
