from fusionpy._native.protocol.context import NativeStep

ACCESS: NativeStep
GETFH: NativeStep
LOOKUP: NativeStep
LOOKUPP: NativeStep
PUTFH: NativeStep
PUTROOTFH: NativeStep
RESTOREFH: NativeStep
SAVEFH: NativeStep
