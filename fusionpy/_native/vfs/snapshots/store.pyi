STORE_NAME: bytes
