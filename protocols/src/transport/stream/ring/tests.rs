use std::collections::VecDeque;

use super::*;
use crate::logic::random::Random;
use crate::logic::record::{Kind, Word};

fn with_ring(test: impl FnOnce(Writer, Reader)) {
    let memory = memmap2::MmapRaw::from(memmap2::MmapMut::map_anon(SPAN + 4096).unwrap());
    // SAFETY: the mapping has zeros for both, and outlives the test.
    unsafe {
        let (ring, lane) = (memory.as_mut_ptr(), &*memory.as_ptr().add(SPAN).cast());
        test(Writer::new(ring, lane, true), Reader::new(ring, lane, true));
    }
}

fn write(writer: &mut Writer, body: &[u8]) -> Option<bool> {
    writer.refresh().unwrap();
    let word = Word::new(Kind::Frame, body.len(), false);
    // SAFETY: it fits.
    writer.fits(body.len(), true).then(|| unsafe { writer.write(word, [body]) })
}

#[test]
fn data_that_looks_like_words_is_never_taken_for_a_record() {
    let words = [STAMP, STAMP ^ STAMP_BITS].map(|stamp| (stamp | 1 << 20 | 12).to_le_bytes());
    with_ring(|mut writer, mut reader| {
        let (mut random, mut unread) = (Random::new(Some(1)), VecDeque::new());
        while writer.cursor.at < 200 * SIZE {
            // Some laps have short records alone.
            let most = [29, 300, MAX_STREAM_FRAME + 1][(writer.cursor.at / SIZE / 3 % 3) as usize];
            for _ in 0..random.next() % 20 {
                let mut body = words[random.next() as usize % 2].repeat(most.div_ceil(4));
                body.truncate(random.next() as usize % most);
                unread.extend(write(&mut writer, &body).map(|_| body));
            }
            while let Some(word) = reader.peek() {
                let body = unread.pop_front().expect("a record that was not written");
                // SAFETY: no one writes meanwhile.
                let got = unsafe { std::slice::from_raw_parts(reader.body(), word.len()) };
                assert!(body == got);
                reader.pass(word.len());
            }
            assert!(unread.is_empty());
        }
    });
}

#[test]
fn each_side_wakes_the_other_once_and_only_if_it_sleeps() {
    with_ring(|mut writer, mut reader| {
        assert!(!reader.fall_asleep());
        assert_eq!([(); 2].map(|()| write(&mut writer, b"a")), [Some(true), Some(false)]);
        while write(&mut writer, b"a") == Some(false) {}
        assert!(reader.fall_asleep(), "a stream needs the barrier");
        writer.fall_asleep();
        let woken = std::iter::from_fn(|| reader.peek().map(|word| reader.pass(word.len())));
        assert_eq!(woken.filter(|&woken| woken).count(), 1);
        assert_eq!(write(&mut writer, b"a"), Some(true));
    });
}
