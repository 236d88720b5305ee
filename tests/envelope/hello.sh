#!/bin/sh
read -r method url _ || exit 0
while read -r header && [ ${#header} -gt 1 ]; do :; done
printf 'HTTP/1.1 200 OK\nContent-Type: text/plain\n\n%s %s\n' "$method" "$url"
tr '[:lower:]' '[:upper:]'
