name: chatproof
description: Fail the job if a model's chat template or tokenizer differs from its lock, or has new findings.
inputs:
  sources:
    description: The models to examine, one to a line. With none, check takes every locked model, and scan the whole checkout.
    default: ""
  command:
    description: check or scan.
    default: check
  lock:
    description: A lock or a folder of locks. By default, chatproof.locks is read too. With scan, an empty value reports every finding.
    default: chatproof.lock.json
runs:
  using: composite
  steps:
    - name: Install chatproof
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/chatproof"
        "$RUNNER_TEMP/chatproof/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Run chatproof
      shell: bash
      # Inputs arrive as variables, never as script text, so that a file name cannot run as a command.
      env:
        SOURCES: ${{ inputs.sources }}
        COMMAND: ${{ inputs.command }}
        LOCK: ${{ inputs.lock }}
      run: |
        case "$COMMAND" in check | scan) ;; *) echo "command must be check or scan" >&2; exit 2 ;; esac
        sources=()
        while IFS= read -r line; do [ -z "$line" ] || sources+=("$line"); done <<<"$SOURCES"
        if [ "$COMMAND" = scan ] && [ ${#sources[@]} = 0 ]; then sources=(.); fi
        if [ "$LOCK" = chatproof.lock.json ] && [ "$COMMAND" = check ]; then LOCK=; fi
        if [ "$LOCK" = chatproof.lock.json ] && [ ! -e "$LOCK" ] && [ -d chatproof.locks ]; then LOCK=chatproof.locks; fi
        # Template text in the log must not be read as workflow commands.
        token=$(python3 -c 'import secrets; print(secrets.token_hex())')
        echo "::stop-commands::$token"
        trap 'echo "::$token::"' EXIT
        "$RUNNER_TEMP/chatproof/bin/chatproof" "$COMMAND" ${LOCK:+--lock "$LOCK"} -- "${sources[@]}"
