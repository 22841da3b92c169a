package rocpd

import (
	"fmt"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func TestReplaySetsKindsOfLegacyNotices(t *testing.T) {
	expectedKinds := map[string]event.NoticeKind{
		"--gpu has left out any calls and readings of other GPUs":                                               event.NoticeGPUFilter,
		"the recording ends early, at its bound of 32 MiB; --max-size raises that":                              event.NoticeTruncated,
		"process 7 (a) started to use b.so before its probes were live, 1ms after it was loaded; earlier calls": event.NoticeLateProbes,
		"process 7 (a) is not traced: attach to b.so: no such file":                                             event.NoticeGap,
		"process 7 (a) has only native stacks: unknown version":                                                 "",
	}
	writer, path := createWriter(t)
	testbed.RequireNoError(t, writer.Consume(&event.Batch{Recording: eventtest.NewRecording(), Watermark: eventtest.NewRecording().Start}))
	for text := range expectedKinds {
		writer.addMetadata(tagNotice, fmt.Sprintf(`{"time":1,"text":%q}`, text))
	}
	testbed.RequireNoError(t, writer.Close())
	notices := replayChecked(t, path).Notices
	if len(notices) != len(expectedKinds) {
		t.Fatalf("Replay returned the notices %+v, expected %d", notices, len(expectedKinds))
	}
	for _, notice := range notices {
		if expected := expectedKinds[notice.Text]; notice.Kind != expected {
			t.Errorf("%q has kind %q, expected %q", notice.Text, notice.Kind, expected)
		}
	}
}

func TestLegacyLossSpansFromPreviousWatermark(t *testing.T) {
	recording := eventtest.NewRecording()
	suspended, resumed := recording.Start.Add(time.Second), recording.Start.Add(6*time.Second)
	writer, path := createWriter(t)
	testbed.RequireNoError(t, writer.Consume(&event.Batch{Recording: recording, Watermark: suspended}))
	writer.commit()
	writer.addMetadata(tagLoss, fmt.Sprintf(`{"time":%d,"kind":"copies","count":3,"bytes":24}`, resumed))
	testbed.RequireNoError(t, writer.Consume(&event.Batch{Watermark: resumed}))
	testbed.RequireNoError(t, writer.Close())
	if start, end := replayChecked(t, path).Losses[0].Interval(); start != suspended || end != resumed {
		t.Errorf("the replayed loss's interval is %d to %d, expected %d to %d", start, end, suspended, resumed)
	}
}
