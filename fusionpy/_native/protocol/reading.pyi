from fusionpy._native.protocol.context import NativeStep

READ: NativeStep
READLINK: NativeStep
