package report

import "strings"

// detectCollectiveMismatch returns a finding for the first operations on which the ranks of a communicator disagree, or the zero value.
func (r *Result) detectCollectiveMismatch() Finding {
	const maxDescriptions = 3
	var descriptions []string
	hasOnlyExits := true
	f := Finding{
		Kind: "collective-mismatch", Title: "Ranks disagree on a collective",
		Suggestion: "Every rank must make the same RCCL calls in the same order. " +
			"Run roctap dump on the whole job: a named rank may itself be blocked in an earlier operation.",
	}
	for _, communicator := range r.Collectives.Communicators {
		for _, mismatch := range communicator.Mismatches {
			hasOnlyExits = hasOnlyExits && mismatch.HasExited
			if descriptions = append(descriptions, formatSentence(mismatch.String())); f.Location == "" {
				f.Location = "communicator " + communicator.ID
			}
		}
	}
	if len(descriptions) == 0 {
		return Finding{}
	}
	if hasOnlyExits {
		f.Title, f.Suggestion = "A rank exited before a collective", "Unless the job was killed, check the exit status and the log of that rank."
	}
	f.summary, f.Evidence = descriptions[0], strings.Join(descriptions[:min(len(descriptions), maxDescriptions)], " ")
	return f
}

// formatSentence returns clause, which begins with an ASCII character, with a capital letter and one final period.
func formatSentence(clause string) string {
	return strings.ToUpper(clause[:1]) + strings.TrimSuffix(clause[1:], ".") + "."
}
