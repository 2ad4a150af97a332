//! A bare card in a machine of plain RAM, driven by hand, for what our driver would never send.

use std::mem::offset_of;
use std::sync::{Arc, Mutex};

use bellpull_driver::format::*;
use bellpull_model::{Device, DmaFault, Fabric, Host, Model, Profile};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const PAGE: u64 = adapter_page::SIZE as u64;
const QUEUE: u64 = PAGE;
const INPUT_BLOCKS: u64 = 0x10_000;
const OUTPUT_BLOCKS: u64 = 0x20_000;
const FREE_PAGES: u64 = 0x30_000;
const TOKEN: u8 = 9;

#[derive(Clone)]
pub struct Ram {
    bytes: Arc<Mutex<Vec<u8>>>,
    pub interrupts: Arc<Mutex<Vec<u16>>>,
}

impl Host for Ram {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), DmaFault> {
        let bytes = self.bytes.lock().unwrap();
        let range = address as usize..address as usize + into.len();
        bytes.get(range).map(|from| into.copy_from_slice(from)).ok_or(DmaFault)
    }

    fn write(&self, address: u64, from: &[u8]) -> Result<(), DmaFault> {
        let mut bytes = self.bytes.lock().unwrap();
        let range = address as usize..address as usize + from.len();
        bytes.get_mut(range).map(|to| to.copy_from_slice(from)).ok_or(DmaFault)
    }

    fn interrupt(&self, vector: u16) {
        self.interrupts.lock().unwrap().push(vector);
    }
}

/// A command's input.
#[derive(Clone)]
pub struct Mailbox(pub Vec<u8>);

impl Mailbox {
    pub fn new(opcode: u16) -> Self {
        let len = Command::find(opcode).map_or(mbox_in::BYTES, |command| command.input.bytes());
        Self(vec![0; len]).with(mbox_in::OPCODE, opcode.into())
    }

    pub fn with(mut self, field: Field, value: u32) -> Self {
        field.set(&mut self.0, value);
        self
    }

    /// Sets fields of the context at `place`.
    pub fn with_all(self, place: Nested, fields: &[(Field, u32)]) -> Self {
        fields.iter().fold(self, |mailbox, &(field, value)| mailbox.with(place.field(field), value))
    }

    pub fn with_address(mut self, place: Nested, field: Field64, address: u64) -> Self {
        field.set(place.of_mut(&mut self.0), address);
        self
    }

    /// Appends to the page list.
    pub fn page(mut self, address: u64) -> Self {
        self.0.extend(address.to_be_bytes());
        self
    }
}

pub struct Machine {
    pub device: Device,
    pub ram: Ram,
    pub fabric: Fabric,
    next_page: u64,
}

impl Machine {
    /// A card whose command queue is set up, and no more.
    pub fn powered(profile: Profile) -> Self {
        let ram = Ram { bytes: Arc::new(Mutex::new(vec![0; 4 << 20])), interrupts: Arc::default() };
        let fabric = Fabric::with_virtual_clock();
        let device = Model::builder(profile).wire(&fabric).build_device(Box::new(ram.clone()));
        let mut machine = Self { device: device.unwrap(), ram, fabric, next_page: FREE_PAGES };
        machine.wait_for_firmware();
        machine
            .device
            .write_bar(offset_of!(InitSeg, cmdq_addr_l_sz), &(QUEUE as u32).to_be_bytes());
        machine.wait_for_firmware();
        machine
    }

    /// A card after INIT_HCA.
    pub fn running(profile: Profile) -> Self {
        let mut machine = Self::powered(profile);
        machine.run(&Mailbox::new(opcode::ENABLE_HCA)).unwrap();
        machine.run(&Mailbox::new(opcode::SET_ISSI).with(set_issi_in::CURRENT_ISSI, 1)).unwrap();
        machine.give_pages(query_pages_op::INIT_PAGES);
        machine.run(&Mailbox::new(opcode::INIT_HCA)).unwrap();
        machine
    }

    fn wait_for_firmware(&mut self) {
        let mut word = [0xff; 4];
        while initial_seg::INITIALIZING.extract(u32::from_be_bytes(word)) == 1 {
            self.device.read_bar(offset_of!(InitSeg, initializing), &mut word);
        }
    }

    pub fn page(&mut self) -> u64 {
        self.next_page += PAGE;
        self.next_page
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> T {
        let mut value = T::new_zeroed();
        self.ram.read(address, value.as_mut_bytes()).unwrap();
        value
    }

    pub fn write_uar(&mut self, uar: u32, offset: usize, bytes: &[u8]) {
        self.device.write_bar(uar as usize * adapter_page::SIZE + offset, bytes);
    }

    pub fn give_pages(&mut self, kind: u32) {
        let wanted = self.run(&Mailbox::new(opcode::QUERY_PAGES).with(mbox_in::OP_MOD, kind));
        let count = query_pages_out::NUM_PAGES.get(&wanted.unwrap());
        let give = Mailbox::new(opcode::MANAGE_PAGES)
            .with(mbox_in::OP_MOD, manage_pages_op::ALLOCATION_SUCCESS)
            .with(manage_pages_in::INPUT_NUM_ENTRIES, count);
        let give = (0..count).fold(give, |give, _| give.page(self.page()));
        self.run(&give).unwrap();
    }

    fn write_chain(&self, start: u64, bytes: &[u8], damage: &impl Fn(&mut MailboxBlock)) {
        for (number, data) in bytes.chunks(cmd_queue::BLOCK_DATA_BYTES).enumerate() {
            let address = |number| start + (number * cmd_queue::BLOCK_ALIGN) as u64;
            let mut block = MailboxBlock::new_zeroed();
            block.data[..data.len()].copy_from_slice(data);
            (block.next, block.token) = (address(number + 1).into(), TOKEN);
            block.block_num = (number as u32).into();
            damage(&mut block);
            self.ram.write(address(number), block.as_bytes()).unwrap();
        }
    }

    /// Rings a command in whose entry and blocks were `damage`d, and gives the entry afterwards.
    pub fn submit(
        &mut self,
        input: &[u8],
        output_len: usize,
        damage: (impl Fn(&mut CommandEntry), impl Fn(&mut MailboxBlock)),
    ) -> CommandEntry {
        let mut entry = CommandEntry {
            kind: cmd_entry::TYPE_PCIE,
            inlen: (input.len() as u32).into(),
            in_ptr: INPUT_BLOCKS.into(),
            outlen: (output_len as u32).into(),
            out_ptr: OUTPUT_BLOCKS.into(),
            token: TOKEN,
            status_own: cmd_entry::OWNER_HW,
            ..Default::default()
        };
        let (head, rest) = input.split_at(entry.input.len());
        entry.input.copy_from_slice(head);
        self.write_chain(INPUT_BLOCKS, rest, &damage.1);
        self.write_chain(OUTPUT_BLOCKS, &vec![0; output_len], &damage.1);
        damage.0(&mut entry);
        self.ram.write(QUEUE, entry.as_bytes()).unwrap();
        self.device.write_bar(offset_of!(InitSeg, cmd_dbell), &1u32.to_be_bytes());
        self.read(QUEUE)
    }

    /// Runs a command, and gives its output or its status.
    pub fn run(&mut self, mailbox: &Mailbox) -> Result<Vec<u8>, u8> {
        let known = Command::find(mbox_in::OPCODE.get(&mailbox.0) as u16);
        let len = known.map_or(mbox_out::BYTES, |command| command.output.bytes());
        let entry = self.submit(&mailbox.0, len, (|_: &mut _| {}, |_: &mut _| {}));
        assert_eq!(entry.status_own, cmd_entry::OWNER_SW, "the command was not delivered");
        let blocks = (0..len.div_ceil(cmd_queue::BLOCK_DATA_BYTES)).flat_map(|number| {
            self.read::<MailboxBlock>(OUTPUT_BLOCKS + (number * cmd_queue::BLOCK_ALIGN) as u64).data
        });
        match mbox_out::STATUS.get(&entry.output) as u8 {
            cmd_status::OK => Ok(entry.output.into_iter().chain(blocks).collect()),
            status => Err(status),
        }
    }

    pub fn status(&mut self, mailbox: &Mailbox) -> u8 {
        self.run(mailbox).err().unwrap_or(cmd_status::OK)
    }

    /// Makes an object, and gives its number. Every such command has it in the same place.
    pub fn create(&mut self, mailbox: &Mailbox) -> u32 {
        let output = self.run(mailbox).unwrap_or_else(|_| panic!("{:?}", self.device.statistics()));
        alloc_pd_out::PD.get(&output)
    }
}

/// One of each object that a queue pair needs, and the commands that made them.
pub struct Parts {
    pub pd: u32,
    pub uar: u32,
    pub eqn: u32,
    pub cqn: u32,
    pub eq_ring: u64,
    pub cq_ring: u64,
    pub qp_ring: u64,
    pub qp_record: u64,
    pub create_cq: Mailbox,
    pub create_qp: Mailbox,
}

pub const VECTOR: u16 = 3;

impl Parts {
    pub fn new(machine: &mut Machine, uid: u32) -> Self {
        let mailbox = |opcode| Mailbox::new(opcode).with(mbox_in::UID, uid);
        let [pd, uar] =
            [opcode::ALLOC_PD, opcode::ALLOC_UAR].map(|op| machine.create(&mailbox(op)));
        let [eq_ring, cq_ring, qp_ring, cq_record, qp_record] = [(); 5].map(|()| machine.page());
        let eq = [(eqc::LOG_EQ_SIZE, 2), (eqc::UAR_PAGE, uar), (eqc::INTR, VECTOR.into())];
        let eq = mailbox(opcode::CREATE_EQ).with_all(create_eq_in::EQ_CONTEXT_ENTRY, &eq);
        let eqn = machine.create(&eq.page(eq_ring));
        let cq = [(cqc::LOG_CQ_SIZE, 5), (cqc::UAR_PAGE, uar), (cqc::C_EQN_OR_APU_ELEMENT, eqn)];
        let create_cq = mailbox(opcode::CREATE_CQ)
            .with_all(create_cq_in::CQ_CONTEXT, &cq)
            .with_address(create_cq_in::CQ_CONTEXT, cqc::DBR_ADDR, cq_record)
            .page(cq_ring);
        let cqn = machine.create(&create_cq);
        let qp = [
            (qpc::PD, pd),
            (qpc::UAR_PAGE, uar),
            (qpc::CQN_SND, cqn),
            (qpc::LOG_SQ_SIZE, 6),
            (qpc::RQ_TYPE, rq_type::ZERO_LEN_RQ),
        ];
        let create_qp = mailbox(opcode::CREATE_QP)
            .with_all(create_qp_in::QPC, &qp)
            .with_address(create_qp_in::QPC, qpc::DBR_ADDR, qp_record)
            .page(qp_ring);
        Self { pd, uar, eqn, cqn, eq_ring, cq_ring, qp_ring, qp_record, create_cq, create_qp }
    }
}

/// A valid change of state for a queue pair that loops back to itself.
pub fn transition(opcode: u16, qpn: u32) -> Mailbox {
    let path = |field| qpc::PRIMARY_ADDRESS_PATH.field(field);
    let fields =
        [(path(ads::VHCA_PORT_NUM), 1), (path(ads::FL), 1), (qpc::MTU, 1), (qpc::REMOTE_QPN, qpn)];
    Mailbox::new(opcode).with(qp_2err_in::QPN, qpn).with_all(rst2init_qp_in::QPC, &fields)
}

pub const TO_RTS: [u16; 3] = [opcode::RST2INIT_QP, opcode::INIT2RTR_QP, opcode::RTR2RTS_QP];
