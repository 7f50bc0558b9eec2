# Stands in for Apache's and Confluent's Kafka images: the real jars behind a script of our own.
ARG BASE
FROM $BASE
COPY start /etc/confluent/docker/launch
# Testcontainers runs these two before `launch`, and adds a call of `kafka-storage` to the second.
RUN cd /etc/confluent/docker && touch bash-config && echo '#!/bin/sh' >configure \
    && chmod +x configure && ln -s /bin/true /bin/kafka-storage
CMD ["/etc/confluent/docker/launch"]
