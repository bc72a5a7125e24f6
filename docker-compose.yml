# MinIO and fake-gcs-server on loopback, each with an empty bucket named "checkpoints".
#
#   docker compose up --detach
#
#   export AWS_ENDPOINT_URL=http://127.0.0.1:9000 AWS_ACCESS_KEY_ID=ckptsync AWS_SECRET_ACCESS_KEY=ckptsync-secret
#   ckptsync run out s3://checkpoints/demo -- python3 examples/train.py out
#
#   export STORAGE_EMULATOR_HOST=http://127.0.0.1:4443
#   ckptsync run out-gcs gs://checkpoints/demo -- python3 examples/train.py out-gcs
#
# Where images cannot be pulled, `scripts/install servers` builds them. To use those:
#
#   docker compose --env-file ~/.cache/ckptsync-tools/images.env up --detach

services:
  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z}
    command: server /data --certs-dir /tmp/certs
    # Both servers treat each folder in /data as a bucket, and Docker creates the working directory
    # if it is missing. This creates the bucket without a shell or a client in the image.
    working_dir: /data/checkpoints
    environment:
      MINIO_ROOT_USER: ckptsync
      MINIO_ROOT_PASSWORD: ckptsync-secret
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    ports:
      - 127.0.0.1:9000:9000
    volumes:
      - minio:/data

  # This server keeps its objects in memory, so they are lost when it stops.
  gcs:
    image: ${FAKE_GCS_IMAGE:-fsouza/fake-gcs-server:1.54.0}
    command: >-
      -scheme http -backend memory -data /data
      -public-host 127.0.0.1 -external-url http://127.0.0.1:4443
    working_dir: /data/checkpoints
    ports:
      - 127.0.0.1:4443:4443

volumes:
  minio:
