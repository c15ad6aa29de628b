package gateway

import (
	"regexp"
	"strings"

	"github.com/gorilla/mux"
)

// choiceForm matches a part of a route that stands for one of several words.
var choiceForm = regexp.MustCompile(`\{\w+:([\w|]+)\}`)

// Routes lists the API that a gateway serves, as "GET /api/sessions/{id}". It is for a proxy that lets only some through.
func Routes() (routes []string) {
	_ = new(Gateway).routes().Walk(func(route *mux.Route, _ *mux.Router, _ []*mux.Route) error {
		template, _ := route.GetPathTemplate()
		methods, _ := route.GetMethods()
		if !strings.HasPrefix(template, "/api/") {
			return nil
		}
		paths := []string{template}
		if choice := choiceForm.FindStringSubmatch(template); choice != nil {
			paths = nil
			for word := range strings.SplitSeq(choice[1], "|") {
				paths = append(paths, strings.Replace(template, choice[0], word, 1))
			}
		}
		for _, path := range paths {
			for _, method := range methods {
				routes = append(routes, method+" "+path)
			}
		}
		return nil
	})
	return routes
}
