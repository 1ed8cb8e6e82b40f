//go:build linux

package server

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
)

//go:embed openapi.yaml
var openAPI []byte

// maxRequest bounds a JSON body.
const maxRequest = 16 << 20

// endpoint returns an error only if it has not begun to answer.
type endpoint func(http.ResponseWriter, *http.Request) error

func (s *server) routes() map[string]endpoint {
	const one = "/v1/sandboxes/{sandbox}"
	return map[string]endpoint{
		"GET /v1/openapi.yaml":                    describe,
		"GET /v1/status":                          inJSON(http.StatusOK, s.status),
		"GET /v1/tree":                            inJSON(http.StatusOK, s.tree),
		"POST /v1/clean":                          inJSON(http.StatusOK, s.clean),
		"POST /v1/commands/{command}":             inJSON(http.StatusNoContent, s.control),
		"GET /v1/sandboxes":                       inJSON(http.StatusOK, s.list),
		"POST /v1/sandboxes":                      inJSON(http.StatusCreated, s.create),
		"GET " + one:                              inJSON(http.StatusOK, s.get),
		"DELETE " + one:                           inJSON(http.StatusNoContent, s.delete),
		"GET " + one + "/stats":                   inJSON(http.StatusOK, s.stats),
		"POST " + one + "/fork":                   inJSON(http.StatusCreated, s.fork),
		"GET " + one + "/snapshots":               inJSON(http.StatusOK, s.listSnapshots),
		"POST " + one + "/snapshots":              inJSON(http.StatusCreated, s.snapshot),
		"DELETE " + one + "/snapshots/{snapshot}": inJSON(http.StatusNoContent, s.deleteSnapshot),
		"POST " + one + "/rollback":               inJSON(http.StatusOK, s.rollback),
		"POST " + one + "/freeze":                 inJSON(http.StatusOK, s.freeze),
		"POST " + one + "/thaw":                   inJSON(http.StatusOK, s.thaw),
		"POST " + one + "/stop":                   inJSON(http.StatusOK, s.stop),
		"POST " + one + "/start":                  inJSON(http.StatusOK, s.start),
		"POST " + one + "/stdin":                  inJSON(http.StatusNoContent, s.send),
		"POST " + one + "/exec":                   s.exec,
		"GET " + one + "/output":                  s.output,
		"GET " + one + "/files":                   s.download,
		"PUT " + one + "/files":                   s.upload,
	}
}

func describe(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(openAPI)
	return nil
}

func (s *server) handler() http.Handler {
	mux := http.NewServeMux()
	methods := map[string][]string{}
	for pattern, answer := range s.routes() {
		method, path, _ := strings.Cut(pattern, " ")
		methods[path] = append(methods[path], method)
		mux.Handle(pattern, s.guard(answer))
	}
	// The mux's own refusals would not be JSON.
	for path, allowed := range methods {
		mux.Handle(path, s.guard(func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Allow", strings.Join(allowed, ", "))
			return refuse(client.NotAllowed, "%s takes %s, not %s", path, strings.Join(allowed, " or "), r.Method)
		}))
	}
	mux.Handle("/", s.guard(func(_ http.ResponseWriter, r *http.Request) error {
		return refuse(client.NotFound, "there is nothing at %.200s; GET /v1/openapi.yaml lists the requests", r.URL.Path)
	}))
	return mux
}

func (s *server) guard(answer endpoint) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.requests.TryRLock() {
			return // the shutdown has closed this connection
		}
		defer s.requests.RUnlock()
		err := answer(w, r)
		if err == nil {
			return
		}
		cause := context.Cause(r.Context())
		if cause != nil && errors.Is(err, context.Canceled) {
			err = cause
		}
		failure := classify(err)
		if failure.Code == client.Internal && !errors.Is(err, context.Canceled) {
			s.log.Printf("%s %s: %v", r.Method, r.URL.EscapedPath(), err)
		}
		writeJSON(w, statuses[failure.Code], failure)
	})
}

var statuses = map[client.Code]int{
	client.Invalid: http.StatusBadRequest, client.Ambiguous: http.StatusBadRequest, client.NotFound: http.StatusNotFound,
	client.NotAllowed: http.StatusMethodNotAllowed, client.NameInUse: http.StatusConflict, client.WrongState: http.StatusConflict,
	client.TooLarge: http.StatusRequestEntityTooLarge, client.Workload: http.StatusUnprocessableEntity,
	client.TooMany: http.StatusTooManyRequests, client.Internal: http.StatusInternalServerError,
	client.ShuttingDown: http.StatusServiceUnavailable,
}

func refuse(code client.Code, format string, args ...any) *client.Error {
	return &client.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func classify(err error) *client.Error {
	code := client.Internal
	if refusal, found := errors.AsType[*client.Error](err); found {
		code = refusal.Code
	} else if errors.Is(err, sandbox.ErrWorkload) || errors.Is(err, sandbox.ErrOutOfMemory) {
		code = client.Workload
	} else if errors.Is(err, sandbox.ErrNoImage) {
		code = client.Invalid
	}
	return &client.Error{Code: code, Message: err.Error()}
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client has gone
}

// nothing is the body of a request or an answer that has none.
type nothing struct{}

// target is what a request's path names.
type target struct{ sandbox, snapshot, command string }

func targetOf(r *http.Request) target {
	return target{r.PathValue("sandbox"), r.PathValue("snapshot"), r.PathValue("command")}
}

func inJSON[In, Out any](status int, do func(context.Context, target, In) (Out, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		request, err := decode[In](w, r)
		if err != nil {
			return err
		}
		answer, err := do(r.Context(), targetOf(r), request)
		if err != nil {
			return err
		}
		if status == http.StatusNoContent {
			w.WriteHeader(status)
		} else {
			writeJSON(w, status, answer)
		}
		return nil
	}
}

// receive reads a body to its end, from when on net/http notices a client that hangs up.
func receive(to io.Writer, w http.ResponseWriter, r *http.Request, limit int64) (size int64, err error) {
	if r.ContentLength <= limit {
		size, err = io.Copy(to, http.MaxBytesReader(w, r.Body, limit))
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over || r.ContentLength > limit {
		return 0, refuse(client.TooLarge, "the request is larger than %s: send it in parts, or mount the data", humanize.IBytes(uint64(limit)))
	} else if _, writing := errors.AsType[*fs.PathError](err); err != nil && !writing {
		return 0, refuse(client.Invalid, "the request was cut off: %v", err)
	}
	return size, err
}

// decode takes an empty body for an empty object.
func decode[T any](w http.ResponseWriter, r *http.Request) (request T, err error) {
	var body bytes.Buffer
	if size, err := receive(&body, w, r, maxRequest); err != nil || size == 0 {
		return request, err
	}
	decoder := json.NewDecoder(&body)
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&request); err == nil {
		if _, end := decoder.Token(); errors.Is(end, io.EOF) {
			return request, nil
		}
		err = errors.New("something follows the JSON object")
	} else if wrong, found := errors.AsType[*json.UnmarshalTypeError](err); found {
		err = fmt.Errorf("%s cannot be this %s", strings.TrimSuffix("the body's "+wrong.Field, "'s "), wrong.Value)
	}
	return request, refuse(client.Invalid, "the request is malformed: %.200s; see GET /v1/openapi.yaml", strings.TrimPrefix(err.Error(), "json: "))
}
