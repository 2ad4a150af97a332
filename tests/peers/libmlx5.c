/*
 * libmlx5's side of tests/cost: 8-byte inline sends between two RC queue pairs of one card.
 *
 * usage: libmlx5 DEVICE
 *
 * It uses ibv_post_send and ibv_poll_cq or, built with -DEXTENDED, ibv_wr_* and ibv_start_poll.
 * Both run without locks, as bellpull does.
 */
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

#include "cost.h"

enum { PORT = 1, DEPTH = 256, ROCE_V2_LINK_LOCAL = 1 };

struct completion {
	uint64_t id;
	uint32_t len;
};

/* A completion queue, and its ring, which shows what has arrived without polling. */
struct queue {
	struct ibv_cq_ex *cq;
	struct mlx5dv_cq ring;
};

static inline int send_classic(struct ibv_qp_ex *qp, uint64_t id, void *data, uint32_t len)
{
	struct ibv_sge piece = { .addr = (uintptr_t)data, .length = len };
	struct ibv_send_wr request, *refused;

	/* Only what a send reads, since clearing the whole request would count against it. */
	request.wr_id = id;
	request.next = NULL;
	request.sg_list = &piece;
	request.num_sge = 1;
	request.opcode = IBV_WR_SEND;
	request.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
	return ibv_post_send(&qp->qp_base, &request, &refused);
}

static inline int send_extended(struct ibv_qp_ex *qp, uint64_t id, void *data, uint32_t len)
{
	ibv_wr_start(qp);
	qp->wr_id = id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, data, len);
	return ibv_wr_complete(qp);
}

static inline bool poll_classic(struct ibv_cq_ex *cq, struct completion *done, bool receive)
{
	struct ibv_wc entry;

	if (ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &entry) != 1)
		return false;
	done->id = entry.wr_id;
	if (receive)
		done->len = entry.byte_len;
	return entry.status == IBV_WC_SUCCESS;
}

static inline bool poll_extended(struct ibv_cq_ex *cq, struct completion *done, bool receive)
{
	struct ibv_poll_cq_attr options = { 0 };

	if (ibv_start_poll(cq, &options))
		return false;
	bool succeeded = cq->status == IBV_WC_SUCCESS;
	done->id = cq->wr_id;
	if (receive)
		done->len = ibv_wc_read_byte_len(cq);
	ibv_end_poll(cq);
	return succeeded;
}

#ifdef EXTENDED
#define send_one send_extended
#define poll_one poll_extended
#else
#define send_one send_classic
#define poll_one poll_classic
#endif

MEASURED int cost_send(struct ibv_qp_ex *qp, uint64_t id, void *data, uint32_t len)
{
	return send_one(qp, id, data, len);
}

MEASURED int cost_post_recv(struct ibv_qp *qp, uint64_t id, void *data, uint32_t len, uint32_t key)
{
	struct ibv_sge piece = { .addr = (uintptr_t)data, .length = len, .lkey = key };
	struct ibv_recv_wr request = { .wr_id = id, .sg_list = &piece, .num_sge = 1 }, *refused;

	return ibv_post_recv(qp, &request, &refused);
}

MEASURED bool cost_send_completion(struct ibv_cq_ex *cq, struct completion *done)
{
	return poll_one(cq, done, false);
}

MEASURED bool cost_recv_completion(struct ibv_cq_ex *cq, struct completion *done)
{
	return poll_one(cq, done, true);
}

MEASURED bool cost_empty_poll(struct ibv_cq_ex *cq, struct completion *done)
{
	return poll_one(cq, done, true);
}

static struct ibv_context *open_card(const char *name)
{
	struct ibv_device **device = ibv_get_device_list(NULL);

	while (device && *device && strcmp(ibv_get_device_name(*device), name))
		device++;
	REQUIRE(device && *device);
	return ibv_open_device(*device);
}

static struct queue create_queue(struct ibv_context *card)
{
	struct ibv_cq_init_attr_ex wanted = {
		.cqe = DEPTH - 1,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};
	struct queue queue = { .cq = ibv_create_cq_ex(card, &wanted) };

	REQUIRE(queue.cq);
	struct mlx5dv_obj object = { .cq = { .in = ibv_cq_ex_to_cq(queue.cq), .out = &queue.ring } };
	REQUIRE(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) == 0);
	return queue;
}

/* Whether the card has written the entry with this running number. */
static bool has_arrived(const struct queue *queue, unsigned number)
{
	const struct mlx5dv_cq *ring = &queue->ring;
	char *end = (char *)ring->buf + (number % ring->cqe_cnt + 1) * ring->cqe_size;
	struct mlx5_cqe64 *entry = (struct mlx5_cqe64 *)end - 1;

	return mlx5dv_get_cqe_opcode(entry) != MLX5_CQE_INVALID &&
	       mlx5dv_get_cqe_owner(entry) == number / ring->cqe_cnt % 2;
}

static struct ibv_qp *create_pair(struct ibv_pd *domain, const struct queue *queue)
{
	struct ibv_qp_init_attr_ex wanted = {
		.qp_type = IBV_QPT_RC,
		.send_cq = ibv_cq_ex_to_cq(queue->cq),
		.recv_cq = ibv_cq_ex_to_cq(queue->cq),
		.cap = { DEPTH, DEPTH, 1, 1, MESSAGE_BYTES },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = domain,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(domain->context, &wanted);

	REQUIRE(qp);
	return qp;
}

static void connect_to(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	struct ibv_port_attr port;

	REQUIRE(ibv_query_port(qp->context, PORT, &port) == 0);
	struct ibv_qp_attr wanted = {
		.port_num = PORT, .path_mtu = port.active_mtu, .dest_qp_num = peer->qp_num,
		.timeout = 20, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = { .dlid = port.lid, .port_num = PORT },
	};
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		struct ibv_global_route *route = &wanted.ah_attr.grh;

		wanted.ah_attr.is_global = 1;
		route->hop_limit = 1;
		route->sgid_index = ROCE_V2_LINK_LOCAL;
		REQUIRE(ibv_query_gid(qp->context, PORT, route->sgid_index, &route->dgid) == 0);
	}
	wanted.qp_state = IBV_QPS_INIT;
	REQUIRE(!ibv_modify_qp(qp, &wanted,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	wanted.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &wanted,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	wanted.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &wanted,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

int main(int count, char **arguments)
{
	static uint64_t inbox[BATCH];

	REQUIRE(count == 2);
	setenv("MLX5_SINGLE_THREADED", "1", 1);
	struct ibv_context *card = open_card(arguments[1]);
	REQUIRE(card);
	struct ibv_pd *domain = ibv_alloc_pd(card);
	REQUIRE(domain);
	struct ibv_mr *region = ibv_reg_mr(domain, inbox, sizeof(inbox), IBV_ACCESS_LOCAL_WRITE);
	REQUIRE(region);
	struct queue sent = create_queue(card), received = create_queue(card);
	struct ibv_qp *sender = create_pair(domain, &sent), *receiver = create_pair(domain, &received);
	connect_to(sender, receiver);
	connect_to(receiver, sender);

	for (uint64_t first = 0; first < ROUNDS * BATCH; first += BATCH) {
		uint64_t end = first + BATCH;
		struct completion done;

		for (uint64_t id = first; id < end; id++)
			REQUIRE(!cost_post_recv(receiver, id, &inbox[id - first], MESSAGE_BYTES,
						region->lkey));
		for (uint64_t id = first; id < end; id++)
			REQUIRE(!cost_send(ibv_qp_to_qp_ex(sender), id, &id, MESSAGE_BYTES));
		AWAIT(has_arrived(&sent, end - 1) && has_arrived(&received, end - 1));
		for (uint64_t id = first; id < end; id++) {
			REQUIRE(cost_send_completion(sent.cq, &done) && done.id == id);
			REQUIRE(cost_recv_completion(received.cq, &done) && done.id == id);
			REQUIRE(done.len == MESSAGE_BYTES && inbox[id - first] == id);
		}
		for (uint64_t id = first; id < end; id++)
			REQUIRE(!cost_empty_poll(received.cq, &done));
	}
	return 0;
}
