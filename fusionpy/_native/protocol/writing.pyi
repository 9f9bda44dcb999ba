from fusionpy._native.protocol.context import NativeStep

COMMIT: NativeStep
WRITE: NativeStep
