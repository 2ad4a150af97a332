//! Firmware that misbehaves: the faults that are neither the wire's nor a plain refusal or hang.

use bellpull_caps::profile::{CommandOption, Fault, Flaw, Limit, Options};
use bellpull_driver::format::*;

use super::Device;
use crate::firmware::{Command, Outcome, Refusal};
use crate::queues::cq::Completion;

const INJECTED: Refusal = Refusal::parameter("an injected fault");

/// A set of [`Flaw`]s, which the data path can afford to ask.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flaws(u32);

impl Flaws {
    pub fn has(self, flaw: Flaw) -> bool {
        self.0 >> flaw as u32 & 1 == 1
    }
}

pub(crate) struct Faults {
    pub flaws: Flaws,
    commands: Vec<Fault>,
    /// Each with whether the card takes less than it advertises, or more.
    limits: Vec<(Limit, bool)>,
    random: fastrand::Rng,
}

impl Default for Faults {
    fn default() -> Self {
        let (flaws, commands, limits) = Default::default();
        Self { flaws, commands, limits, random: fastrand::Rng::with_seed(0) }
    }
}

impl Faults {
    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Flaw(flaw) => self.flaws.0 |= 1 << flaw as u32,
            Fault::Lie(limit) => self.limits.push((limit, true)),
            Fault::Lax(limit) => self.limits.push((limit, false)),
            Fault::Seed(seed) => self.random.seed(seed),
            Fault::RefuseWith(..) | Fault::Flaky(..) | Fault::Ignore(_) => {
                self.commands.push(fault)
            }
            _ => {}
        }
    }

    /// What the card enforces of a capability that it advertises as `value`.
    #[inline]
    pub fn enforced(&self, field: Field, value: u32) -> u32 {
        match self.limits.iter().find(|(limit, _)| limit.is(field)) {
            None => value,
            Some((limit, true)) => limit.halve(value),
            Some((limit, false)) => limit.double(value),
        }
    }
}

impl Device {
    pub(crate) fn has_flaw(&self, flaw: Flaw) -> bool {
        self.faults.flaws.has(flaw)
    }

    /// The answer that a fault gives in place of running the command, if one does.
    pub(super) fn intercept(&mut self, command: &Command<'_>) -> Option<Outcome> {
        (0..self.faults.commands.len()).find_map(|nth| match self.faults.commands[nth] {
            Fault::Ignore(opcode) if opcode == command.opcode => Some(Ok(())),
            Fault::Flaky(opcode, chance) if opcode == command.opcode => {
                (self.faults.random.f64() < chance).then_some(Err(INJECTED))
            }
            Fault::RefuseWith(opcode, options) if opcode == command.opcode => {
                self.asks_for(command, options).then_some(Err(INJECTED))
            }
            _ => None,
        })
    }

    fn asks_for(&self, command: &Command<'_>, options: Options) -> bool {
        use CommandOption::*;
        let input = command.input;
        let (qp, dct) = (create_qp_in::QPC.of(input), create_dct_in::DCT_CONTEXT_ENTRY.of(input));
        let key = create_mkey_in::MEMORY_KEY_MKEY_ENTRY.of(input);
        let is_long = |cqn| self.queues.cqs.get(cqn).is_some_and(|cq| cq.ring.stride == 128);
        options.iter().all(|option| match (command.opcode, option) {
            (opcode::CREATE_QP, Rc) => qpc::ST.get(qp) == qp_type::RC,
            (opcode::CREATE_QP, Ud) => qpc::ST.get(qp) == qp_type::UD,
            (opcode::CREATE_QP, Dci) => qpc::ST.get(qp) == qp_type::DCI,
            (opcode::CREATE_QP, InlineScatter) => qpc::CS_REQ.is_set(qp) || qpc::CS_RES.is_set(qp),
            (opcode::CREATE_QP, LongCqes) => is_long(qpc::CQN_SND.get(qp)),
            (opcode::RST2INIT_QP, Atomics) => qpc::RAE.is_set(rst2init_qp_in::QPC.of(input)),
            (opcode::INIT2RTR_QP, Atomics) => qpc::RAE.is_set(init2rtr_qp_in::QPC.of(input)),
            (opcode::CREATE_DCT, InlineScatter) => dctc::CS_RES.is_set(dct),
            (opcode::CREATE_DCT, LongCqes) => is_long(dctc::CQN.get(dct)),
            (opcode::CREATE_DCT, Atomics) => dctc::RAE.is_set(dct),
            (opcode::CREATE_CQ, LongCqes) => {
                cqc::CQE_SZ.get(create_cq_in::CQ_CONTEXT.of(input)) != cqe_size::BYTES_64
            }
            (opcode::CREATE_MKEY, Atomics) => mkc::A.is_set(key),
            (opcode::CREATE_MKEY, RelaxedOrdering) => mkc::RELAXED_ORDERING_WRITE.is_set(key),
            (opcode::CREATE_MKEY, IndirectKeys) => {
                mkc::ACCESS_MODE_1_0.get(key) == access_mode::KLMS
            }
            _ => false,
        })
    }

    /// As [`complete`](Self::complete), with whatever the card's flaws make of the entry.
    pub(crate) fn complete_flawed(&mut self, cqn: u32, sound: &Completion<'_>) -> bool {
        let flaws = self.faults.flaws;
        if flaws.0 == 0 {
            return self.complete(cqn, sound);
        }

        let is_send = sound.opcode == cqe_opcode::REQ;
        let is_receive = !sound.is_error() && !is_send;
        if is_send && flaws.has(Flaw::LostSendCompletion)
            || is_receive && flaws.has(Flaw::LostRecvCompletion)
            || sound.syndrome == cqe_syndrome::WR_FLUSH_ERR && flaws.has(Flaw::LostFlush)
        {
            return true;
        }
        let mut payload = sound.scattered.to_vec();
        if let Some(last) = payload.last_mut().filter(|_| flaws.has(Flaw::DamagedScatter)) {
            *last = 0;
        }
        let mut entry = Completion { scattered: &payload, ..*sound };
        if flaws.has(Flaw::WrongImmediate) {
            entry.immediate = entry.immediate.swap_bytes();
        }
        if is_receive && flaws.has(Flaw::WrongLength) {
            entry.byte_count = entry.byte_count.next_multiple_of(4);
        }
        if entry.syndrome == cqe_syndrome::REMOTE_ACCESS_ERR && flaws.has(Flaw::WrongSyndrome) {
            entry.syndrome = cqe_syndrome::LOCAL_LENGTH_ERR;
        }
        if is_send && flaws.has(Flaw::DoubleCompletion) {
            self.complete(cqn, &entry);
        }
        self.complete(cqn, &entry)
    }
}
