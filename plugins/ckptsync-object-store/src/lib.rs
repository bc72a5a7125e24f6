//! The ckptsync backends for s3://, gs:// and memory://
