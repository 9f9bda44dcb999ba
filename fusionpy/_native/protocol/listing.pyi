from fusionpy._native.protocol.context import NativeStep

READDIR: NativeStep
