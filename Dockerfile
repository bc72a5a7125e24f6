# Adds ckptsync to a training image. Set BASE to your own image, which must have glibc 2.34 or
# later. It does not need CA certificates, because the binary includes its own.
#
#   docker build --build-arg BASE=python:3.12-slim --tag trainer .
#   docker run --rm --volume "$PWD/store:/store" trainer

ARG BASE=python:3.12-slim

FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/crates/ckptsync-cli --root /usr/local

FROM ${BASE}
COPY --from=build /usr/local/bin/ckptsync /usr/local/bin/ckptsync
WORKDIR /job
COPY examples/train.py .
# This form starts no shell, so `docker stop` signals ckptsync, which stores the last checkpoint.
CMD ["ckptsync", "run", "out", "/store", "--keep", "2", "--best", "min-loss", "--", "python3", "train.py", "out"]
