package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
)

func TestServerEvictsIdleAndSlowConnections(t *testing.T) {
	const header = "GET / HTTP/1.1\r\nHost: localhost\r\n"
	for name, request := range map[string]string{
		"no request": "", "partial header": header, "keep-alive": header + "\r\n", "partial body": header + "Content-Length: 9\r\n\r\n",
		"unread response": "GET /endless HTTP/1.1\r\nHost: localhost\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			started, release := make(chan struct{}, 1), make(chan struct{})
			server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:gosec // no timeout may free a connection
				if r.URL.Path == "/pending" {
					started <- struct{}{}
					<-release
				}
				_, err := io.WriteString(w, "ok")
				started <- struct{}{}
				for chunk := make([]byte, 4096); err == nil && r.URL.Path == "/endless"; {
					_, err = w.Write(chunk)
				}
			})}
			limitConnections(server)
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			testbed.RequireNoError(t, err)
			go func() { _ = server.Serve(smallBufferListener{listener}) }()
			defer server.Close()
			sendRequest := func(requestText string) net.Conn {
				conn, err := net.Dial("tcp", listener.Addr().String())
				testbed.RequireNoError(t, err)
				t.Cleanup(func() { _ = conn.Close() })
				_, err = io.WriteString(conn, requestText)
				testbed.RequireNoError(t, errors.Join(err, conn.SetDeadline(time.Now().Add(time.Minute))))
				if len(requestText) > len(header) {
					<-started
				}
				return conn
			}
			requireResponse := func(conn net.Conn) {
				t.Helper()
				response, err := http.ReadResponse(bufio.NewReader(conn), nil)
				testbed.RequireNoError(t, err)
				if err := response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
					t.Errorf("the request has status %d and error %v, expected status 200", response.StatusCode, err)
				}
			}

			pendingConnection := sendRequest("GET /pending HTTP/1.1\r\nHost: localhost\r\n\r\n")
			oldestConnection := sendRequest(request)
			for range maxConnections + 8 {
				sendRequest(request)
			}
			requireResponse(sendRequest(header + "\r\n"))
			if _, err := io.Copy(io.Discard, oldestConnection); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Error("the least recently used connection is still open, expected it to be evicted")
			}
			close(release)
			requireResponse(pendingConnection)
		})
	}
}

// smallBufferListener minimizes the send buffer of each connection, so that writes block early.
type smallBufferListener struct{ net.Listener }

func (l smallBufferListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return conn, conn.(*net.TCPConn).SetWriteBuffer(1)
}
