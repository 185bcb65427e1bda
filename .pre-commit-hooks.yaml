- id: chatproof-scan
  name: chatproof scan
  description: Scan each changed file that can hold a chat template or a system prompt.
  entry: chatproof scan --changed
  language: python
  files: |
    (?xi)(^|/)(
      [^/]*\.(jinja2?|j2|gotmpl|gguf|modelfile)
      | ([^/]*chat_template[^/]*|tokenizer|tokenizer_config|processor_config|special_tokens_map)\.json
      | modelfile([._-][^/]*)? | template | system | params | preset\.ini | model\.yaml
    )$
- id: chatproof-check
  name: chatproof check
  description: Check every locked model, or those named in args.
  entry: chatproof check
  language: python
  pass_filenames: false
  always_run: true
