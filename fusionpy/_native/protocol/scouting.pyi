from fusionpy._native.protocol.context import NativeStep

CHECK_SAVED_EXPORT: NativeStep
FIND_NAME: NativeStep
FIND_OPEN_TARGET: NativeStep
FIND_SECURED_FOLDER: NativeStep
FIND_SECURED_NAME: NativeStep
