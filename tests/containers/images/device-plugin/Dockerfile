ARG BASE
FROM $BASE
RUN pip install --no-cache-dir --target=/plugin grpcio
COPY plugin.py /plugin/
CMD ["python", "/plugin/plugin.py"]
