package metrics

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
)

func allowAll(*http.Request) bool { return true }

func sendGet(ctx context.Context, handler http.Handler, target string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil))
	return response
}

func TestProfileContainsOnlyItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newExporterFixture()
		f.consumeBatch(event.Batch{Calls: []event.Call{newUpload(1, 1)}, Losses: []event.Loss{{Kind: event.LostCopies, Count: 1, Bytes: 1}}})
		responses := make(chan *httptest.ResponseRecorder)
		go func() { responses <- sendGet(t.Context(), f.Handler(allowAll), "/debug/pprof/profile?seconds=5") }()
		time.Sleep(4 * time.Second)
		synctest.Wait()
		f.clock = f.clock.Add(5 * time.Second)
		f.consumeBatch(event.Batch{Calls: []event.Call{newUpload(1, 20), newUpload(1, 300)}, Exits: []event.Exit{{Process: 1}}})

		p, err := profile.Parse((<-responses).Body)
		if err != nil {
			t.Fatal(err)
		}
		if len(p.Sample) != 1 || p.Sample[0].Value[0] != 320 || p.DurationNanos != 5e9 ||
			!slices.Equal(p.Sample[0].Label["rank"], []string{"3"}) || p.Sample[0].Location[1].Line[0].Function.Name != "checkpoint" {
			t.Errorf("the handler returned this profile, expected 320 bytes of rank 3 from checkpoint in 5 s:\n%s", p)
		}
	})
}

func TestProfileHandlerRejectsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newExporterFixture()
		assertStatus := func(handler http.Handler, query string, expectedStatus int) {
			t.Helper()
			if response := sendGet(t.Context(), handler, "/debug/pprof/profile"+query); response.Code != expectedStatus {
				t.Errorf("%q: status %d, expected %d: %s", query, response.Code, expectedStatus, response.Body)
			}
		}
		assertStatus(f.Handler(func(*http.Request) bool { return false }), "", http.StatusForbidden)
		handler := f.Handler(allowAll)
		for _, seconds := range []string{"0", "-1", "NaN", "601", "1e99", "soon"} {
			assertStatus(handler, "?seconds="+seconds, http.StatusBadRequest)
		}

		clientContext, disconnect := context.WithCancel(t.Context())
		for range maxWindows {
			go sendGet(clientContext, handler, "/debug/pprof/profile")
		}
		synctest.Wait()
		assertStatus(handler, "", http.StatusTooManyRequests)
		disconnect()
		synctest.Wait()
		assertStatus(handler, "?seconds=0.5", http.StatusOK)
		if len(f.windows) != 0 {
			t.Errorf("%d windows are still open, expected 0", len(f.windows))
		}
	})
}

// A blockedClient blocks every write until its release channel is closed.
type blockedClient struct {
	*httptest.ResponseRecorder
	release chan struct{}
}

func (c blockedClient) Write([]byte) (int, error) {
	<-c.release
	return 0, http.ErrAbortHandler
}

func TestBlockedClientsDoNotBlockConsume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, release := newExporterFixture(), make(chan struct{})
		defer close(release)
		handler := f.Handler(allowAll)
		for _, target := range []string{"/metrics", "/debug/pprof/profile?seconds=1"} {
			go handler.ServeHTTP(blockedClient{httptest.NewRecorder(), release}, httptest.NewRequest(http.MethodGet, target, nil))
		}
		time.Sleep(2 * time.Second)
		synctest.Wait()
		f.consumeBatch(newJobBatch(2))
		f.assertSum(t, 1, "roctap_copies_total")
	})
}

func TestConcurrentAndBlockedScrapesDoNotDelayScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, release := newExporterFixture(), make(chan struct{})
		defer close(release)
		handler := f.Handler(allowAll)
		for range 256 {
			go handler.ServeHTTP(blockedClient{httptest.NewRecorder(), release}, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		}
		synctest.Wait()
		f.consumeBatch(newJobBatch(2))
		start := time.Now() // synctest's fake clock
		response := sendGet(t.Context(), handler, "/metrics")
		if delay := time.Since(start); delay > time.Second/scrapesPerSecond || !strings.Contains(response.Body.String(), "roctap_copies_total{") {
			t.Errorf("GET /metrics returned status %d after %v, expected the copy metrics within one rate limit interval: %.200s", response.Code, delay, response.Body)
		}
	})
}

func TestScrapeSucceedsAfterSharedRequestIsCanceled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := newExporterFixture().Handler(allowAll)
		for range scrapesPerSecond { // exhausts the limiter's burst
			sendGet(t.Context(), handler, "/metrics")
		}
		ctx, cancel := context.WithCancel(t.Context())
		go sendGet(ctx, handler, "/metrics")
		synctest.Wait()
		time.AfterFunc(time.Millisecond, cancel)
		if response := sendGet(t.Context(), handler, "/metrics"); response.Code != http.StatusOK || response.Body.Len() == 0 {
			t.Errorf("GET /metrics returned status %d with %d bytes, expected 200 with a body", response.Code, response.Body.Len())
		}
	})
}
