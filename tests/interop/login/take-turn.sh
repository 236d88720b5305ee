#!/bin/sh
# Runs the driver when its turn comes, since the suite starts every scenario at once. Two run at a
# time, and one that times a reply runs alone. Those that are not in $SCENARIOS are not scored.
case " $SCENARIOS " in
*" $MCP_CONFORMANCE_SCENARIO "*) ;;
*) exit 1 ;;
esac
if [ "$MCP_CONFORMANCE_SCENARIO" = sse-retry ]; then
    exec flock "$TURNS/0" flock "$TURNS/1" node login/driver.js "$@"
fi
# Scenarios alternate between the two locks, by their place in the list.
place=$(echo " $SCENARIOS " | sed "s| $MCP_CONFORMANCE_SCENARIO .*||" | wc -w)
exec flock "$TURNS/$((place % 2))" node login/driver.js "$@"
