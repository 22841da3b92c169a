package main

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxConnections prevents clients from exhausting the file descriptors, which the probes need too.
const maxConnections = 256

// connectionLimiter bounds the connections of a server by eviction. If new connections waited instead, idle or slow
// clients could delay all others.
type connectionLimiter struct {
	mutex       sync.Mutex
	connections []*trackedConnection // least recently used first
}

type trackedConnection struct {
	net.Conn
	pendingCount int // requests whose handler has not started to write; while there are any, it is not evicted
}

type connectionKey struct{}

// limitConnections makes server close its least recently used connection whenever a new one exceeds [maxConnections].
func limitConnections(server *http.Server) {
	limiter, wrappedHandler := &connectionLimiter{}, server.Handler
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connectionKey{}, limiter.add(conn))
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			limiter.remove(conn)
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		connection := r.Context().Value(connectionKey{}).(*trackedConnection)
		limiter.updatePendingCount(connection, 1)
		release := sync.OnceFunc(func() { limiter.updatePendingCount(connection, -1) })
		defer release()
		wrappedHandler.ServeHTTP(notifyingWriter{w, release}, r)
	})
}

// add starts tracking conn. Over the limit it evicts a connection, which is conn only if all others have pending requests.
func (l *connectionLimiter) add(conn net.Conn) *trackedConnection {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	trackedConn := &trackedConnection{Conn: conn}
	if l.connections = append(l.connections, trackedConn); len(l.connections) > maxConnections {
		index := slices.IndexFunc(l.connections, func(c *trackedConnection) bool { return c.pendingCount == 0 })
		evicted := l.connections[index].Conn
		l.connections = slices.Delete(l.connections, index, index+1)
		if tlsConn, ok := evicted.(*tls.Conn); ok {
			evicted = tlsConn.NetConn() // closing the TLS layer writes an alert, which can block
		}
		_ = evicted.Close()
	}
	return trackedConn
}

func (l *connectionLimiter) remove(conn net.Conn) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.connections = slices.DeleteFunc(l.connections, func(c *trackedConnection) bool { return c.Conn == conn })
}

// updatePendingCount adds delta to the pending requests of connection, and marks it as the most recently used.
func (l *connectionLimiter) updatePendingCount(connection *trackedConnection, delta int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	connection.pendingCount += delta
	if index := slices.Index(l.connections, connection); index >= 0 {
		l.connections = append(slices.Delete(l.connections, index, index+1), connection)
	}
}

// notifyingWriter calls onWrite before each write of the response body.
type notifyingWriter struct {
	http.ResponseWriter
	onWrite func()
}

func (w notifyingWriter) Write(data []byte) (int, error) {
	w.onWrite()
	return w.ResponseWriter.Write(data)
}

// Unwrap is used by [http.ResponseController].
func (w notifyingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
