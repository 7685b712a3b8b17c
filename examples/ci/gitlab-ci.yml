# Plans each merge request, and comments on it.
# Include it from .gitlab-ci.yml, beside a tfsync.hcl in the repository's root.
#
# CI/CD variables:
#   TFSYNC_URL     where to download a Linux binary of tfsync
#   TFSYNC_SHA256  that file's checksum
#   COMMENT_TOKEN  a project access token with the `api` scope; the job's own cannot comment
#   CONSUL_HTTP_ADDR, CONSUL_HTTP_TOKEN, and what your providers need. Give them read access only.
tfsync-inspect:
  # The runner must reach the state's backend, and the catalog unless you add -catalog-snapshot.
  image: buildpack-deps:stable-scm
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  timeout: 30m
  script:
    - curl --fail --silent --show-error --location --output /usr/local/bin/tfsync "$TFSYNC_URL"
    - echo "$TFSYNC_SHA256  /usr/local/bin/tfsync" | sha256sum --check
    - chmod +x /usr/local/bin/tfsync
    - |
      code=0
      env -u COMMENT_TOKEN tfsync inspect -format=markdown -detailed-exitcode >plan.md || code=$?
      [ -s plan.md ] || echo "tfsync could not inspect this commit. See the job's log." >plan.md
      echo "PRIVATE-TOKEN: $COMMENT_TOKEN" |
        curl --fail --silent --show-error --output /dev/null --header @- --data-urlencode body@plan.md \
          "$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      [ "$code" -eq 2 ] || exit "$code"
  # A change that a guard would hold passes with a warning.
  allow_failure:
    exit_codes: 3
