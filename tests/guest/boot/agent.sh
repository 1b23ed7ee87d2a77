# shellcheck shell=dash
# Runs each line that the host sends as a shell command. The answer is a line "STATUS BYTES" for
# the output, another for the errors, and then both of those.
until port=$(ls /dev/vport* 2>/dev/null); do sleep 0.1; done
exec 3<>"$port"
while read -r command <&3; do
  (eval "$command") </dev/null >/run/output 2>/run/errors 3>&-
  stat -c "$? %s" /run/output /run/errors >&3
  cat /run/output /run/errors >&3
done
poweroff -f
