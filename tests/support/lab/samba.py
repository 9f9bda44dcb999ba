"""The realm AD.TEST: a Samba Active Directory domain controller."""

from support.lab.host import HOST_ADDRESS, LabHost
from support.lab.kdc import PASSWORD
from support.lab.realm import Realm, kerberos_files, ldif

DOMAIN = "ad.test"
USERS_DIRECTORY = "CN=Users,DC=ad,DC=test"
# Windows allows a user about 1,015 groups. In the PAC of her tickets each takes 8 bytes, or 40 if it is from another
# domain. With only one domain, her profile's path, which is in there too, makes up the 12 KB.
CAROLS_GROUPS = [f"project{number}" for number in range(1, 1001)]
CAROLS_PROFILE = "/profiles" * 200
AES_ONLY = 24
_FOR_SMB_MEMBERS = (
    "--option='server services = kdc ldap cldap dns rpc s3fs winbindd'"
    f" --option='interfaces = {HOST_ADDRESS}' --option='bind interfaces only = yes'"
)

# The last two are what `realm join` writes.
SSSD_SETTINGS = f"""
id_provider = ad
auth_provider = none
ad_server = dc.{DOMAIN}
ad_hostname = guest.{DOMAIN}
ad_enable_gc = false
dyndns_update = false
ad_maximum_machine_account_password_age = 0
ldap_id_mapping = true
use_fully_qualified_names = true
"""


def start(host: LabHost, takes_smb_members: bool = False) -> Realm:
    """Those need its DNS, SMB and RPC services too, and a join by admin."""
    host.write_settings(kerberos_files(DOMAIN))
    services = (
        _FOR_SMB_MEMBERS if takes_smb_members else "--dns-backend=NONE --option='server services = kdc ldap cldap'"
    )
    host.run(f"""
        mkdir /var/{{cache,lib,log}}/samba
        samba-tool domain provision --realm={DOMAIN.upper()} --domain=AD --server-role=dc \\
            --host-name=dc --host-ip={HOST_ADDRESS} {services}
        samba-tool domain passwordsettings set --complexity=off
        for user in admin alice bob dave; do samba-tool user create $user '{PASSWORD}'; done
        samba-tool user create carol '{PASSWORD}' --profile-path={CAROLS_PROFILE}
    """)
    host.run("ldbadd -H /var/lib/samba/private/sam.ldb", _entries())
    host.run(f"""
        samba-tool spn add ldap/dc.{DOMAIN} DC$  # Samba's DNS service would have.
        for machine in guest nfs; do samba-tool user setpassword $machine$ --random-password; done
        samba-tool domain exportkeytab /tmp/client --principal=GUEST$
        samba-tool domain exportkeytab /tmp/server --principal=nfs/nfs.{DOMAIN}
    """)
    if takes_smb_members:
        host.run(f"samba-tool group addmembers 'Domain Admins' admin; echo nameserver {HOST_ADDRESS} >/etc/resolv.conf")
    answers = f"kinit -c MEMORY: alice <<<'{PASSWORD}'; : </dev/tcp/{HOST_ADDRESS}/389"
    host.start("samba", "samba --foreground --debug-stdout --model=single --option='tls enabled = no'", ready=answers)
    keytabs = host.run("cat /tmp/client"), host.run("cat /tmp/server")
    return Realm(DOMAIN, SSSD_SETTINGS, *keytabs, primary_group="domain users", suffix=f"@{DOMAIN}")


def _entries() -> str:
    def group(name: str, member: str) -> str:
        return ldif(
            f"CN={name},{USERS_DIRECTORY}",
            objectClass="group",
            sAMAccountName=name,
            member=f"CN={member},{USERS_DIRECTORY}",
        )

    def computer(name: str, service: str) -> str:
        return ldif(
            f"CN={name},CN=Computers,DC=ad,DC=test",
            objectClass="computer",
            sAMAccountName=f"{name.upper()}$",
            userAccountControl=0x1000,  # A member machine.
            servicePrincipalName=f"{service}/{name}.{DOMAIN}",
            # Without this, its keytab and its tickets are RC4, which Linux has dropped.
            **{"msDS-SupportedEncryptionTypes": AES_ONLY},
        )

    entries = [computer("guest", "host"), computer("nfs", "nfs"), group("vision", "alice")]
    return "".join(entries + [group(name, "carol") for name in CAROLS_GROUPS])
