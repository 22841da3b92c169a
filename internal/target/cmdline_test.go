package target

import (
	"strings"
	"testing"
)

func TestMaskSecretsMasksOnlySecretValues(t *testing.T) {
	for commandLine, expected := range map[string]string{ // "|" separates arguments
		"vllm|--api-key|s3cret|--port|80":            "vllm --api-key *** --port 80",
		"vllm|--api-key|one|two|--port|80":           "vllm --api-key *** *** --port 80",
		"vllm|--api-keys|one|two":                    "vllm --api-keys *** ***",
		"train|--hf_token=s3cret|--max-tokens|9":     "train --hf_token=*** --max-tokens 9",
		"train|--password=two words|--epochs=3":      "train --password=*** --epochs=3",
		"train|--password|-dashed":                   "train --password ***",
		"env|AWS_SECRET_ACCESS_KEY=s3cret|python":    "env AWS_SECRET_ACCESS_KEY=*** python",
		"env|HF_TOKEN_READ=s3cret|API_KEY_2=s3cret":  "env HF_TOKEN_READ=*** API_KEY_2=***",
		"train|wandb.apiKey=s3cret":                  "train wandb.apiKey=***",
		`run|{"token": "a b", "n": 1}`:               `run {"token": ***, "n": 1}`,
		`run|{"token": "a\"b", "n": 1}`:              `run {"token": ***, "n": 1}`,
		"sh|-c|serve --token 'a b' --port 80":        "sh -c serve --token *** --port 80",
		"sh|-c|TOKEN=s3cret serve --port 80":         "sh -c TOKEN=***",
		"curl|-H|Authorization: Bearer s3cret":       "curl -H Authorization: ***",
		"pull|https://me:p@ss@example.invalid/model": "pull https://***@example.invalid/model",
		"train|--tokenizer|gpt2|--use-auth|--fast":   "train --tokenizer gpt2 --use-auth --fast",
		"train|--max-tokens=9|--tokenizer=gpt2":      "train --max-tokens=9 --tokenizer=gpt2",
	} {
		if actual := maskSecrets(strings.Split(commandLine, "|")); actual != expected {
			t.Errorf("maskSecrets(%q) = %q, expected %q", commandLine, actual, expected)
		}
	}
}

func FuzzMaskSecrets(f *testing.F) {
	f.Add("python", "a b")
	f.Fuzz(func(t *testing.T, precedingArgument, value string) {
		const marker = "s3cr3t"
		if strings.Contains(precedingArgument, marker) {
			return
		}
		for _, secretArguments := range [][]string{{"--token=" + value + marker}, {"--token", "x" + value + marker}} {
			if actual := maskSecrets(append([]string{precedingArgument}, secretArguments...)); strings.Contains(actual, marker) {
				t.Errorf("masked command line %q contains the secret %q", actual, marker)
			}
		}
	})
}
