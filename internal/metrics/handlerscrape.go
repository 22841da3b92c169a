package metrics

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
)

// scrapeHandler limits the rate at which renderer renders the metrics. Equivalent requests that wait at the same time share
// one rendering, so they form no queue. It renders into memory, so a client that reads slowly does not count toward
// renderer's concurrency limit.
type scrapeHandler struct {
	renderer http.Handler
	limiter  *rate.Limiter
	group    singleflight.Group
}

func (h *scrapeHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := fmt.Sprintf("%q", [][]string{r.Header["Accept"], r.Header["Accept-Encoding"], r.URL.Query()["name[]"]})
	for r.Context().Err() == nil { // repeats if the request that leads the shared rendering has been canceled
		sharedResponse, err, _ := h.group.Do(key, func() (any, error) {
			if err := h.limiter.Wait(r.Context()); err != nil {
				return nil, err
			}
			h.group.Forget(key) // no request receives values that were read before it arrived
			response := &bufferedResponse{header: http.Header{}, status: http.StatusOK}
			h.renderer.ServeHTTP(response, r)
			return response, nil
		})
		if err == nil {
			response := sharedResponse.(*bufferedResponse)
			startWriteTimeout(w)
			maps.Copy(w.Header(), response.header)
			w.WriteHeader(response.status)
			_, _ = w.Write(response.Bytes()) // fails only if the client has disconnected or timed out
			return
		}
	}
}

// bufferedResponse is an [http.ResponseWriter] that stores the response in memory.
type bufferedResponse struct {
	bytes.Buffer
	header http.Header
	status int
}

func (b *bufferedResponse) Header() http.Header    { return b.header }
func (b *bufferedResponse) WriteHeader(status int) { b.status = status }
