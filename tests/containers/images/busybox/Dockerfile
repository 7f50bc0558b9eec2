# Stands in for busybox, and with its default command for the kubelet's pause image.
ARG BASE
FROM $BASE
RUN ["/bin/busybox", "--install", "-s", "/bin"]
RUN mkdir -m 1777 /tmp
ENV PATH=/bin
CMD ["sleep", "inf"]
