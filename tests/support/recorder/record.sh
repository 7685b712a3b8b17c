# Records one apply in $DIR:
#   attempts  a line for each apply that got this far
#   gate      while it exists, the apply waits, and says so by creating `waiting`
#   fail      while it exists, the apply fails
#   N.json    the variables of the Nth apply that succeeded
set -eu
mkdir -p "$DIR"
cd "$DIR"
echo attempt >>attempts

while [ -e gate ]; do
  : >waiting
  sleep 0.05
done
if [ -e fail ]; then
  echo "the recorder was told to fail" >&2
  exit 1
fi

{
  printf %s "$PART"
  part=1
  while [ "$part" -le "$OVERFLOW" ]; do
    cat "part-$part"
    part=$((part + 1))
  done
} | base64 -d >next

run=1
while [ -e "$run.json" ]; do run=$((run + 1)); done
mv next "$run.json"
