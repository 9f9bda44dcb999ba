"""Every protocol number, for both languages.

The build turns each member into a Cython constant named CLASS_MEMBER, such as STATUS_STALE.
It runs this file alone, so it imports only the standard library.
"""

from enum import IntEnum


class Rpc(IntEnum):
    """ONC RPC, RFC 5531."""

    VERSION = 2
    CALL = 0
    REPLY = 1
    ACCEPTED = 0
    DENIED = 1
    MAX_AUTH_BYTES = 400
    MAX_MACHINE_NAME = 255
    MAX_GROUPS = 16


class Accept(IntEnum):
    SUCCESS = 0
    PROGRAM_UNAVAILABLE = 1
    PROGRAM_MISMATCH = 2
    PROCEDURE_UNAVAILABLE = 3
    GARBAGE_ARGUMENTS = 4


class Reject(IntEnum):
    RPC_MISMATCH = 0
    AUTH_ERROR = 1


class AuthError(IntEnum):
    BAD_CREDENTIAL = 1
    REJECTED_CREDENTIAL = 2
    BAD_VERIFIER = 3
    TOO_WEAK = 5
    GSS_CREDENTIAL_PROBLEM = 13
    GSS_CONTEXT_PROBLEM = 14


class Gss(IntEnum):
    """RPCSEC_GSS, RFC 2203."""

    VERSION = 1
    DATA = 0
    INIT = 1
    CONTINUE_INIT = 2
    DESTROY = 3
    SERVICE_NONE = 1
    SERVICE_INTEGRITY = 2
    SERVICE_PRIVACY = 3
    COMPLETE = 0
    CONTINUE_NEEDED = 1
    NO_CONTEXT = 8 << 16
    FAILURE = 13 << 16
    LAST_SEQUENCE = 0x7FFFFFFF


class Flavor(IntEnum):
    NONE = 0
    SYS = 1
    GSS = 6
    # Only to ask for TLS (RFC 9289 section 4.1).
    TLS = 7
    # RPCSEC_GSS with Kerberos and one of its services (RFC 8881 section 2.2.1.1.1.2). Never on the wire.
    KRB5 = 390003
    KRB5I = 390004
    KRB5P = 390005


class Xprtsec(IntEnum):
    """A connection's transport security, the weakest first. Never on the wire."""

    NONE = 0
    TLS = 1
    # The client has shown a certificate that the authority vouches for.
    MTLS = 2


class ConnectionEvent(IntEnum):
    """What a protocol thread tells the front end of a connection. Never on the wire."""

    CALLBACK_REPLY = 0
    CLOSED = 1
    TLS_BEGUN = 2
    TLS_FAILED = 3


class Upcall(IntEnum):
    """Why native code needs Python. Never on the wire."""

    NONE = 0
    FIND_CALLER = 1
    NAME_OWNERS = 2
    MAKE_HOME = 3
    GSS_CONTROL = 4
    FIND_USER_ID = 5
    FIND_GROUP_ID = 6
    READ_ACL = 7
    TRANSLATE_ACL = 8
    GRACE = 9
    RECORD_CLIENT = 10
    RECORD_LOSS = 11
    MAKE_ROOM = 12
    EXPIRE_HOLDERS = 13
    RECALL = 14
    RELEASE_LOCKS = 15
    DOWNGRADE_LOCKS = 16
    KEEP_UNLINKED = 17
    AWAIT_UNLINK = 18
    ASK_HOLDER = 19
    RECORD_IF_POSSIBLE = 20
    LIST_ADDRESSES = 21
    FOLLOW_MOUNTS = 22
    NO_SPACE = 23
    # These follow an operation that is done, and cannot change its result.
    RECALL_RECLAIMED = 24
    RECALL_CONTENDED = 25
    REVIEW_FILE = 26


class RefusalCause(IntEnum):
    """Why a client does not get what it mounts. Never on the wire."""

    PORT = 0
    FLAVOR = 1
    HIDDEN = 2
    UNDECIDED = 3
    UNKNOWN_PATH = 4
    MISSING_NAME = 5
    UNSERVED_MOUNT = 6
    VERSION = 7
    MINOR_VERSION = 8
    XPRTSEC = 9
    NO_TLS = 10


class NameMatch(IntEnum):
    """Whether a host name, wildcard or netgroup holds a client. Never on the wire."""

    # The client's own name is not known yet.
    UNDECIDED = 0
    NO = 1
    YES = 2
    # The name service has never answered for the host name or the netgroup.
    UNRESOLVED = 3


class StateKind(IntEnum):
    """What a stateid stands for. Never on the wire."""

    OPEN = 0
    DELEGATION = 1
    LOCK = 2


class DelegationKind(IntEnum):
    """Never on the wire."""

    READ = 0
    WRITE = 1
    DIRECTORY = 2


class Action(IntEnum):
    """What a caller means to do with a file. Never on the wire."""

    OPEN = 0
    # An OPEN that the client could grant by itself under its delegation, or had before a restart.
    CLAIM = 1
    # These two are I/O that no open stands for.
    READ = 2
    WRITE = 3
    # To learn its size or whether it has changed.
    EXAMINE = 4
    # Of its size, attributes or names.
    CHANGE = 5
    # To add or remove a directory's entries, or to remove the directory.
    CHANGE_ENTRIES = 6
    DELEGATE = 7
    RECLAIM_DELEGATION = 8
    # Of a byte range. Python judges the ranges themselves.
    LOCK = 9


class Rdma(IntEnum):
    """RPC-over-RDMA, RFC 8166 and RFC 8797."""

    VERSION = 1
    MSG = 0
    NOMSG = 1
    ERROR = 4
    ERR_VERS = 1
    ERR_CHUNK = 2
    MIN_HEADER = 28
    DEFAULT_INLINE = 1024
    PRIVATE_VERSION = 1
    REMOTE_INVALIDATION = 1


class Nfs(IntEnum):
    """NFSv4.1 and 4.2, RFC 8881 and RFC 7862."""

    PROGRAM = 100003
    # Version 3 mounts by this one.
    MOUNT_PROGRAM = 100005
    VERSION = 4
    NULL = 0
    COMPOUND = 1
    MAX_HANDLE = 128
    MAX_OPAQUE = 1024
    SESSION_ID_BYTES = 16
    STATEID_OTHER_BYTES = 12
    # The server's own bound. With numbers for names, this many fit the buffer that GETATTR reserves.
    MAX_ACES = 4096


class Op(IntEnum):
    ACCESS = 3
    CLOSE = 4
    COMMIT = 5
    CREATE = 6
    DELEGPURGE = 7
    DELEGRETURN = 8
    GETATTR = 9
    GETFH = 10
    LINK = 11
    LOCK = 12
    LOCKT = 13
    LOCKU = 14
    LOOKUP = 15
    LOOKUPP = 16
    NVERIFY = 17
    OPEN = 18
    OPENATTR = 19
    OPEN_CONFIRM = 20
    OPEN_DOWNGRADE = 21
    PUTFH = 22
    PUTPUBFH = 23
    PUTROOTFH = 24
    READ = 25
    READDIR = 26
    READLINK = 27
    REMOVE = 28
    RENAME = 29
    RENEW = 30
    RESTOREFH = 31
    SAVEFH = 32
    SECINFO = 33
    SETATTR = 34
    SETCLIENTID = 35
    SETCLIENTID_CONFIRM = 36
    VERIFY = 37
    WRITE = 38
    RELEASE_LOCKOWNER = 39
    BACKCHANNEL_CTL = 40
    BIND_CONN_TO_SESSION = 41
    EXCHANGE_ID = 42
    CREATE_SESSION = 43
    DESTROY_SESSION = 44
    FREE_STATEID = 45
    GET_DIR_DELEGATION = 46
    GETDEVICEINFO = 47
    GETDEVICELIST = 48
    LAYOUTCOMMIT = 49
    LAYOUTGET = 50
    LAYOUTRETURN = 51
    SECINFO_NO_NAME = 52
    SEQUENCE = 53
    SET_SSV = 54
    TEST_STATEID = 55
    WANT_DELEGATION = 56
    DESTROY_CLIENTID = 57
    RECLAIM_COMPLETE = 58
    ALLOCATE = 59
    COPY = 60
    COPY_NOTIFY = 61
    DEALLOCATE = 62
    IO_ADVISE = 63
    LAYOUTERROR = 64
    LAYOUTSTATS = 65
    OFFLOAD_CANCEL = 66
    OFFLOAD_STATUS = 67
    READ_PLUS = 68
    SEEK = 69
    WRITE_SAME = 70
    CLONE = 71
    GETXATTR = 72
    SETXATTR = 73
    LISTXATTRS = 74
    REMOVEXATTR = 75
    ILLEGAL = 10044


class Status(IntEnum):
    OK = 0
    PERM = 1
    NOENT = 2
    IO = 5
    NXIO = 6
    ACCESS = 13
    EXIST = 17
    XDEV = 18
    NOTDIR = 20
    ISDIR = 21
    INVAL = 22
    FBIG = 27
    NOSPC = 28
    ROFS = 30
    MLINK = 31
    NAMETOOLONG = 63
    NOTEMPTY = 66
    DQUOT = 69
    STALE = 70
    BADHANDLE = 10001
    BAD_COOKIE = 10003
    NOTSUPP = 10004
    TOOSMALL = 10005
    SERVERFAULT = 10006
    BADTYPE = 10007
    DELAY = 10008
    SAME = 10009
    DENIED = 10010
    EXPIRED = 10011
    LOCKED = 10012
    GRACE = 10013
    SHARE_DENIED = 10015
    WRONGSEC = 10016
    CLID_INUSE = 10017
    MOVED = 10019
    NOFILEHANDLE = 10020
    MINOR_VERS_MISMATCH = 10021
    STALE_CLIENTID = 10022
    OLD_STATEID = 10024
    BAD_STATEID = 10025
    NOT_SAME = 10027
    SYMLINK = 10029
    ATTRNOTSUPP = 10032
    NO_GRACE = 10033
    RECLAIM_BAD = 10034
    RECLAIM_CONFLICT = 10035
    BADXDR = 10036
    LOCKS_HELD = 10037
    OPENMODE = 10038
    BADOWNER = 10039
    BADCHAR = 10040
    BADNAME = 10041
    BAD_RANGE = 10042
    LOCK_NOTSUPP = 10043
    OP_ILLEGAL = 10044
    FILE_OPEN = 10046
    ADMIN_REVOKED = 10047
    BADSESSION = 10052
    BADSLOT = 10053
    COMPLETE_ALREADY = 10054
    CONN_NOT_BOUND_TO_SESSION = 10055
    SEQ_MISORDERED = 10063
    SEQUENCE_POS = 10064
    REQ_TOO_BIG = 10065
    REP_TOO_BIG = 10066
    REP_TOO_BIG_TO_CACHE = 10067
    RETRY_UNCACHED_REP = 10068
    TOO_MANY_OPS = 10070
    OP_NOT_IN_SESSION = 10071
    CLIENTID_BUSY = 10074
    SEQ_FALSE_RETRY = 10076
    ENCR_ALG_UNSUPP = 10079
    NOT_ONLY_OP = 10081
    WRONG_CRED = 10082
    WRONG_TYPE = 10083
    DELEG_REVOKED = 10087
    UNION_NOTSUPP = 10090
    OFFLOAD_NO_REQS = 10094
    NOXATTR = 10095
    XATTR2BIG = 10096


class Attribute(IntEnum):
    """Bit numbers in an attribute mask."""

    SUPPORTED_ATTRS = 0
    TYPE = 1
    FH_EXPIRE_TYPE = 2
    CHANGE = 3
    SIZE = 4
    LINK_SUPPORT = 5
    SYMLINK_SUPPORT = 6
    NAMED_ATTR = 7
    FSID = 8
    UNIQUE_HANDLES = 9
    LEASE_TIME = 10
    RDATTR_ERROR = 11
    ACL = 12
    ACLSUPPORT = 13
    CANSETTIME = 15
    CASE_INSENSITIVE = 16
    CASE_PRESERVING = 17
    CHOWN_RESTRICTED = 18
    FILEHANDLE = 19
    FILEID = 20
    FILES_AVAIL = 21
    FILES_FREE = 22
    FILES_TOTAL = 23
    FS_LOCATIONS = 24
    HOMOGENEOUS = 26
    MAXFILESIZE = 27
    MAXLINK = 28
    MAXNAME = 29
    MAXREAD = 30
    MAXWRITE = 31
    MODE = 33
    NO_TRUNC = 34
    NUMLINKS = 35
    OWNER = 36
    OWNER_GROUP = 37
    RAWDEV = 41
    SPACE_AVAIL = 42
    SPACE_FREE = 43
    SPACE_TOTAL = 44
    SPACE_USED = 45
    TIME_ACCESS = 47
    TIME_ACCESS_SET = 48
    TIME_DELTA = 51
    TIME_METADATA = 52
    TIME_MODIFY = 53
    TIME_MODIFY_SET = 54
    MOUNTED_ON_FILEID = 55
    SUPPATTR_EXCLCREAT = 75
    CLONE_BLKSIZE = 77
    MODE_UMASK = 81
    XATTR_SUPPORT = 82
    OPEN_ARGUMENTS = 86


class FileType(IntEnum):
    REGULAR = 1
    DIRECTORY = 2
    BLOCK = 3
    CHARACTER = 4
    SYMLINK = 5
    SOCKET = 6
    FIFO = 7
    ATTRIBUTE_DIRECTORY = 8
    NAMED_ATTRIBUTE = 9


class Access(IntEnum):
    """Bits of the ACCESS operation."""

    READ = 0x01
    LOOKUP = 0x02
    MODIFY = 0x04
    EXTEND = 0x08
    DELETE = 0x10
    EXECUTE = 0x20
    XATTR_READ = 0x40
    XATTR_WRITE = 0x80
    XATTR_LIST = 0x100


class Stability(IntEnum):
    UNSTABLE = 0
    DATA_SYNC = 1
    FILE_SYNC = 2


class Share(IntEnum):
    """Bits of an open's access and deny masks."""

    NONE = 0
    READ = 1
    WRITE = 2
    BOTH = 3


class Want(IntEnum):
    """The delegation wish in an open's access mask."""

    MASK = 0xFF00
    READ_DELEGATION = 0x0100
    ANY_DELEGATION = 0x0300
    NO_DELEGATION = 0x0400
    CANCEL = 0x0500
    SIGNALS = 0x30000
    # RFC 9754.
    DELEGATED_TIMES = 0x100000
    OPEN_XOR_DELEGATION = 0x200000


class CreateHow(IntEnum):
    UNCHECKED = 0
    GUARDED = 1
    EXCLUSIVE = 2
    EXCLUSIVE_WITH_ATTRIBUTES = 3


class ClaimBy(IntEnum):
    NAME = 0
    RECLAIM = 1
    DELEGATED_NAME = 2
    FORMERLY_DELEGATED_NAME = 3
    HANDLE = 4
    DELEGATED_HANDLE = 5
    FORMERLY_DELEGATED_HANDLE = 6


class DelegationType(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2
    NONE_BECAUSE = 3


class SpaceLimit(IntEnum):
    SIZE = 1


class DirectoryDelegation(IntEnum):
    GRANTED = 0
    UNAVAILABLE = 1


class WhyNoDelegation(IntEnum):
    NOT_WANTED = 0
    CONTENTION = 1
    RESOURCE = 2
    CANCELLED = 7


class OpenFlag(IntEnum):
    LOCKTYPE_POSIX = 0x04
    PRESERVE_UNLINKED = 0x08
    NO_OPEN_STATEID = 0x10
    MAY_NOTIFY_LOCK = 0x20


class SequenceFlag(IntEnum):
    CALLBACK_PATH_DOWN = 0x001
    ADMIN_STATE_REVOKED = 0x020
    RECALLABLE_STATE_REVOKED = 0x040
    SESSION_CALLBACK_PATH_DOWN = 0x200
    BACKCHANNEL_FAULT = 0x400


class Callback(IntEnum):
    """The callback program's version and procedure, and its operations."""

    VERSION = 1
    COMPOUND = 1
    GETATTR = 3
    RECALL = 4
    RECALL_ANY = 8
    SEQUENCE = 11
    NOTIFY_LOCK = 13
    OFFLOAD = 15


class ExchangeFlag(IntEnum):
    SUPPORTS_REFERRALS = 0x00000001
    FENCE_OPS = 0x00000004
    USE_NON_PNFS = 0x00010000
    UPDATE_CONFIRMED = 0x40000000
    CONFIRMED = 0x80000000
    VALID_IN_CALL = 0x40070103


class SessionFlag(IntEnum):
    PERSIST = 1
    BACKCHANNEL = 2
    RDMA = 4


class Channel(IntEnum):
    """Directions of BIND_CONN_TO_SESSION."""

    FORE = 1
    BACK = 2
    BOTH = 3
    BACK_OR_BOTH = 7


class SecinfoStyle(IntEnum):
    CURRENT = 0
    PARENT = 1
