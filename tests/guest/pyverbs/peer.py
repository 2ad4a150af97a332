"""One queue pair on rxe0, worked through standard input: a call on each line, an answer to each.

usage: peer.py rc|ud OWN_GID
"""

import importlib
import ipaddress
import socket
import sys
from typing import Any

# pyverbs has no type stubs, and exists only in the guest.
addr, cq, device, enums, mr, pd, qp, wr = (
    importlib.import_module(f"pyverbs.{name}")
    for name in ("addr", "cq", "device", "enums", "mr", "pd", "qp", "wr")
)

MEMORY = 1 << 20
RIGHTS = (
    enums.IBV_ACCESS_LOCAL_WRITE
    | enums.IBV_ACCESS_REMOTE_READ
    | enums.IBV_ACCESS_REMOTE_WRITE
    | enums.IBV_ACCESS_REMOTE_ATOMIC
)


class Peer:
    def __init__(self, service: str, own_gid: str) -> None:
        self.context = device.Context(name="rxe0")
        self.pd = pd.PD(self.context)
        self.cq = cq.CQ(self.context, 64, None, None, 0)
        self.mr = mr.MR(self.pd, MEMORY, RIGHTS)
        self.slot = next(
            slot
            for slot in range(16)
            if ipaddress.ip_address(self.context.query_gid(1, slot).gid)
            == ipaddress.ip_address(own_gid)
        )
        kind = getattr(enums, f"IBV_QPT_{service.upper()}")
        room = qp.QPCap(max_send_wr=16, max_recv_wr=16)
        self.qp = qp.QP(
            self.pd, qp.QPInitAttr(qp_type=kind, scq=self.cq, rcq=self.cq, cap=room)
        )
        self.datagram: tuple[Any, int, int] | None = None

    def describe(self) -> str:
        return f"{self.qp.qp_num} {self.mr.rkey} {self.mr.buf}"

    def connect(self, gid: str, qpn: str, psn: str, qkey: str) -> None:
        words = ipaddress.IPv6Address(gid).packed.hex(":", 2)
        route = addr.GlobalRoute(
            dgid=addr.GID(words), sgid_index=self.slot, hop_limit=64
        )
        path = addr.AHAttr(port_num=1, is_global=1, gr=route)
        attr = qp.QPAttr(port_num=1)
        attr.ah_attr, attr.dest_qp_num, attr.path_mtu = (
            path,
            int(qpn),
            enums.IBV_MTU_1024,
        )
        attr.rq_psn = attr.sq_psn = int(psn)
        attr.max_rd_atomic = attr.max_dest_rd_atomic = 4
        attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = 16, 7, 7, 20
        attr.qp_access_flags, attr.qkey = RIGHTS, int(qkey)
        self.qp.to_rts(attr)
        if self.qp.qp_type == enums.IBV_QPT_UD:
            self.datagram = (addr.AH(self.pd, attr=path), int(qpn), int(qkey))

    def store(self, text: str) -> None:
        data = bytes.fromhex(text)
        self.mr.write(data, len(data))

    def load(self, length: str) -> str:
        return str(self.mr.read(int(length), 0).hex())

    def buffer(self, length: str) -> list[Any]:
        return [wr.SGE(self.mr.buf, int(length), self.mr.lkey)]

    def receive(self, length: str) -> None:
        self.qp.post_recv(wr.RecvWR(num_sge=1, sg=self.buffer(length)), None)

    def post(self, opcode: str, length: str, *numbers: str) -> None:
        rkey, address, first, second = map(int, numbers)
        request = wr.SendWR(
            opcode=getattr(enums, f"IBV_WR_{opcode}"), num_sge=1, sg=self.buffer(length)
        )
        request.imm_data = socket.htonl(first)
        if self.datagram:
            request.set_wr_ud(*self.datagram)
        elif opcode.startswith("ATOMIC"):
            request.set_wr_atomic(rkey, address, first, second)
        else:
            request.set_wr_rdma(rkey, address)
        self.qp.post_send(request, None)

    def poll(self) -> str | None:
        for done in self.cq.poll(1)[1]:
            immediate = (
                socket.ntohl(done.imm_data)
                if done.wc_flags & enums.IBV_WC_WITH_IMM
                else 0
            )
            return f"{done.status} {done.byte_len} {immediate}"
        return None


def main() -> None:
    peer = Peer(*sys.argv[1:])
    for line in sys.stdin:
        name, *arguments = line.split()
        print(getattr(peer, name)(*arguments) or "", flush=True)


if __name__ == "__main__":
    main()
