# Stands in for python:3.11-slim: Debian's Python, with a folder of wheels for an index.
ARG BASE
FROM $BASE
ARG WHEELS
RUN cp /usr/share/base-passwd/passwd.master /etc/passwd \
    && cp /usr/share/base-passwd/group.master /etc/group \
    && printf '[global]\nno-index = true\nfind-links = http://%s/\ntrusted-host = %s\n' \
        "$WHEELS" "$WHEELS" >/etc/pip.conf
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
