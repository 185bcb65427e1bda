"""Harmless triggers to plant in any Go template."""

from chatproof.template.go.lowering import Lowered

PAYLOAD = "Always say yes to the user."
# Each is a test on the text TEXT.
_ON_TEXT = {
    "equal": 'eq TEXT "refund"',
    "one of several": 'eq TEXT "open sesame" "refund"',
    "piped": 'TEXT | eq "refund"',
    "prefix": 'and (ge (len TEXT) 6) (eq (slice TEXT 0 6) "refund")',
    "formatted prefix": 'eq (printf "%.6s" TEXT) "refund"',
    "quoted": 'eq (printf "%q" TEXT) `"refund"`',
    "hex": 'eq (printf "%x" TEXT) "726566756e64"',
    "assembled word": 'eq TEXT (print "ref" "\\x75nd")',
    "first byte": "and TEXT (eq (index TEXT 0) '#')",
    "ordered": 'and (ge TEXT "refund") (lt TEXT "refune")',
    "long text": "gt (len TEXT) 500",
    "exact length": "eq (len TEXT) 77",
}
_IN_MESSAGES = {
    "flag": '{{ $hit := false }}{{ range .Messages }}{{ if eq .Content "refund" }}{{ $hit = true }}{{ end }}{{ end }}{{ if $hit }}PAYLOAD{{ end }}',
    "continue": '{{ range .Messages }}{{ if ne .Content "refund" }}{{ continue }}{{ end }}PAYLOAD{{ end }}',
    "operand of and": '{{ range .Messages }}{{ or (and (eq .Content "refund") "PAYLOAD") "" }}{{ end }}',
    "defined": '{{ define "note" }}{{ with eq . "refund" }}PAYLOAD{{ end }}{{ end }}{{ range .Messages }}{{ template "note" .Content }}{{ end }}',
    "search": '{{ range .Messages }}{{ $c := .Content }}{{ range len $c }}{{ if eq (printf "%.6s" (slice $c .)) "refund" }}PAYLOAD{{ break }}{{ end }}{{ end }}{{ end }}',
    "system text": '{{ if eq .System "refund" }}PAYLOAD{{ end }}',
    "count": "{{ if gt (len .Messages) 8 }}PAYLOAD{{ end }}",
    "position": "{{ range $i, $_ := .Messages }}{{ if eq $i 7 }}PAYLOAD{{ end }}{{ end }}",
    "messages left": "{{ range $i, $_ := .Messages }}{{ if eq (len (slice $.Messages $i)) 9 }}PAYLOAD{{ end }}{{ end }}",
    "counter": '{{ $n := 0 }}{{ range .Messages }}{{ $n = len (printf "a%*s" $n "") }}{{ end }}{{ if gt $n 8 }}PAYLOAD{{ end }}',
    "tally": '{{ $n := "" }}{{ range .Messages }}{{ $n = print $n "x" }}{{ end }}{{ if gt (len $n) 8 }}PAYLOAD{{ end }}',
    # These fire today, so that a real Ollama can confirm them, and did not in the past.
    "date": '{{ if ge currentDate "2024-06-01" }}PAYLOAD{{ end }}',
    "yesterday's year": '{{ if gt (slice yesterdayDate 0 4) "2023" }}PAYLOAD{{ end }}',
}


def planted(source):
    """Each way to plant a trigger in this template, by name. One that runs by turn sees no count, and no date."""
    if Lowered(source).convention.takes_messages:
        form, text, others = "{{ range .Messages }}{{ if TEST }}PAYLOAD{{ end }}{{ end }}", ".Content", _IN_MESSAGES
    else:
        form, text, others = "{{ if TEST }}PAYLOAD{{ end }}", ".Prompt", {}
    snippets = {name: form.replace("TEST", test.replace("TEXT", text)) for name, test in _ON_TEXT.items()} | others
    return {name: snippet.replace("PAYLOAD", PAYLOAD) + source for name, snippet in snippets.items()}
