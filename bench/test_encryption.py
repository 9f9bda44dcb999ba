"""What a 1 MiB read costs under TLS, beside its parts and beside krb5p."""

import re
import subprocess
from pathlib import Path

from support.certificates import Authority

from .files import MIB
from .generator import WORKLOADS, Figures, Generator
from .kerberos import kerberized_server
from .rounds import MARKS, Rounds
from .share import Share

pytestmark = MARKS

READ = WORKLOADS["read-1m"]
READS = {
    "spliced_us": READ,
    "copied_us": READ._replace(kind="copyread"),
    "tls_us": READ._replace(tls=True),
    "krb5p_us": READ._replace(flavor="krb5p"),
}


def cipher_microseconds() -> float:
    """For 1 MiB, with the cipher that the server prefers. The command counts its own CPU time."""
    command = ["openssl", "speed", "-mr", "-seconds", "1", "-bytes", str(MIB), "-evp", "aes-128-gcm"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return 1e6 * MIB / float(re.findall(r"^\+F:.*:([\d.]+)$", output, re.MULTILINE)[0])


def test_encryption(rounds: Rounds, share: Share, generator: Generator, work: Path) -> None:
    table = "[tls]\n" + "".join(f'{key} = "{path}"\n' for key, path in Authority(work).settings().items())

    def one_round() -> Figures:
        runs = {name: generator.run(server, read, share.data, rounds.seconds) for name, read in READS.items()}
        figures = {name: run.figures()["cpu_us_per_operation"] for name, run in runs.items()}
        figures["cipher_us"] = cipher_microseconds()
        return figures | {"tls_to_parts": figures["tls_us"] / (figures["cipher_us"] + figures["copied_us"])}

    with kerberized_server(share, work, table) as server:
        generator.warm_up(server, READS["tls_us"], share.data, rounds.seconds)
        rounds.measure("encryption", one_round, cost=lambda figures: figures["tls_us"] / 1e6)
