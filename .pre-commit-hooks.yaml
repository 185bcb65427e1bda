- id: chatproof-scan
  name: chatproof scan
  description: Scan changed chat templates.
  entry: chatproof scan
  language: python
  files: '(?i)(^|/)([^/]*chat_template[^/]*\.(jinja2?|j2|json)|(additional_)?chat_templates/[^/]+\.jinja|[^/]+\.gguf)$'
- id: chatproof-check
  name: chatproof check
  description: Check the models named in args against their lock.
  entry: chatproof check
  language: python
  pass_filenames: false
  always_run: true
