from fusionpy._native.protocol.context import NativeStep

FIND_NAME: NativeStep
FIND_OPEN_TARGET: NativeStep
