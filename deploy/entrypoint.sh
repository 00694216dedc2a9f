#!/bin/sh
# Runs `trt3dad ARGUMENTS`, first building whatever this GPU still lacks for the towers in the engines folder.
set -e
if [ -n "${ROS_DISTRO:-}" ]; then
    # shellcheck source=/dev/null
    . "${ROS_SETUP:-/opt/ros/$ROS_DISTRO/setup.sh}"
    # Fast DDS's shared memory does not reach another user or container: topics are listed, and stay silent.
    export FASTDDS_BUILTIN_TRANSPORTS="${FASTDDS_BUILTIN_TRANSPORTS:-UDPv4}"
fi
manifest=${TRT3DAD_ENGINES:?}/manifest.json
case ${1:-} in
calib | inspect | serve | profile | eval | demo)
    # One export builds every tower's plan, and needs no torch as long as it names a tower that is there.
    if grep -qs '"small":' "$manifest"; then
        trt3dad export >&2
    elif grep -qs '"paper":' "$manifest"; then
        trt3dad export --preset paper >&2
    fi
    ;;
esac
exec trt3dad "$@"
