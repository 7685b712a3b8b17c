# Plans each pull request, and keeps one comment on it up to date.
# Copy it to .github/workflows/tfsync.yml, beside a tfsync.hcl in the repository's root.
#
# Repository variables:
#   TFSYNC_URL        where to download a Linux binary of tfsync
#   TFSYNC_SHA256     that file's checksum
#   CONSUL_HTTP_ADDR  for the catalog and the state, unless tfsync.hcl has the address
# Secrets: CONSUL_HTTP_TOKEN, and what your providers need. Give them read access only.
name: tfsync

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: tfsync-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  inspect:
    # A fork gets no secrets, and a plan runs the code of whoever wrote it.
    if: github.event.pull_request.head.repo.full_name == github.repository
    # It must reach the state's backend, and the catalog unless you add -catalog-snapshot.
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install tfsync
        env:
          TFSYNC_URL: ${{ vars.TFSYNC_URL }}
          TFSYNC_SHA256: ${{ vars.TFSYNC_SHA256 }}
        run: |
          curl --fail --silent --show-error --location --output "$RUNNER_TEMP/tfsync" "$TFSYNC_URL"
          echo "$TFSYNC_SHA256  $RUNNER_TEMP/tfsync" | sha256sum --check
          chmod +x "$RUNNER_TEMP/tfsync"

      - name: Inspect
        env:
          CONSUL_HTTP_ADDR: ${{ vars.CONSUL_HTTP_ADDR }}
          CONSUL_HTTP_TOKEN: ${{ secrets.CONSUL_HTTP_TOKEN }}
        run: |
          code=0
          "$RUNNER_TEMP/tfsync" inspect -format=markdown -detailed-exitcode >"$RUNNER_TEMP/plan.md" || code=$?
          case "$code" in
            0 | 2) ;;
            3) echo "::warning::A guard would hold this change until somebody approves it" ;;
            *) exit "$code" ;;
          esac

      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          plan="$RUNNER_TEMP/plan.md"
          # Without this, the plan of an earlier commit would stay up.
          [ -s "$plan" ] || echo "tfsync could not inspect this commit. See the job's log." >"$plan"
          cat "$plan" >>"$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file "$plan" --edit-last --create-if-none
