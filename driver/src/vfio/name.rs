//! What follows `vfio:` in a device's name: `ADDRESS[,ip=A][,mac=M][,mtu=N]`.

use crate::error::{Error, ErrorKind, Result};
use crate::pci::Settings;

/// The PCI address as sysfs spells it, and `settings` with the name's own options applied.
pub fn parse(name: &str, settings: &Settings) -> Result<(String, Settings)> {
    let invalid = |text: String| Error::new(ErrorKind::InvalidInput, text);
    let mut parts = name.split(',');
    let address = parts.next().unwrap_or_default();
    let address = pci_address(address).ok_or_else(|| {
        invalid(format!("{address:?} is not a PCI address"))
            .hint("Write it as `lspci -D` does, such as 0000:3b:00.0")
    })?;

    let mut settings = settings.clone();
    let mut seen = Vec::new();
    for option in parts {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        let expected = |what| invalid(format!("{key}: {value:?} is not {what}"));
        match key {
            _ if seen.contains(&key) => return Err(invalid(format!("{key} is given twice"))),
            "ip" => settings.address = Some(value.parse().map_err(|_| expected("an IP address"))?),
            "mac" => settings.mac = Some(mac(value).ok_or_else(|| expected("a MAC address"))?),
            "mtu" => settings.mtu = Some(value.parse().map_err(|_| expected("a number of bytes"))?),
            _ => {
                return Err(invalid(format!("unknown option {key:?}"))
                    .hint("The options are ip=ADDRESS, mac=ADDRESS and mtu=BYTES"));
            }
        }
        seen.push(key);
    }
    Ok((address, settings))
}

fn hex(text: &str, most_digits: usize) -> Option<u32> {
    // `from_str_radix` would also take a sign.
    let digits = text.len() <= most_digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u32::from_str_radix(text, 16).ok().filter(|_| digits)
}

/// The domain may be left out, as plain `lspci` does.
fn pci_address(text: &str) -> Option<String> {
    let (rest, function) = text.split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let (domain, bus) = (hex(domain, 8)?, hex(bus, 2)?);
    let (device, function) = (hex(device, 2)?, hex(function, 1)?);
    (device < 32 && function < 8).then(|| format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
}

fn mac(text: &str) -> Option<[u8; 6]> {
    let bytes = text.split(':').map(|byte| hex(byte, 2).map(|byte| byte as u8));
    bytes.collect::<Option<Vec<u8>>>()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_takes_the_spelling_of_sysfs() {
        for (typed, spelled) in [
            ("0000:3b:00.0", "0000:3b:00.0"),
            ("3B:00.1", "0000:3b:00.1"),
            ("10000:1:2.7", "10000:01:02.7"),
        ] {
            assert_eq!(parse(typed, &Settings::default()).unwrap().0, spelled);
        }
    }

    #[test]
    fn options_override_the_settings() {
        let given = Settings { mtu: Some(1500), ..Settings::default() };
        let (_, settings) =
            parse("3b:00.0,ip=fd00::1,mac=02:00:0a:00:00:FF,mtu=9000", &given).unwrap();
        assert_eq!(settings.address, "fd00::1".parse().ok());
        assert_eq!((settings.mac, settings.mtu), (Some([2, 0, 10, 0, 0, 255]), Some(9000)));
    }

    #[test]
    fn a_bad_name_is_refused_with_the_cause() {
        for (name, cause) in [
            ("", "not a PCI address"),
            ("../../3b:00.0", "not a PCI address"),
            ("3b:20.0", "not a PCI address"),
            ("3b:00.8", "not a PCI address"),
            ("+3:00.0", "not a PCI address"),
            ("3b:00.0,", "unknown option"),
            ("3b:00.0,vlan=3", "unknown option \"vlan\""),
            ("3b:00.0,ip=10.0.0.1/24", "not an IP address"),
            ("3b:00.0,mac=02:00:00:00:00", "not a MAC address"),
            ("3b:00.0,mtu=-1", "not a number"),
            ("3b:00.0,mtu=1500,mtu=9000", "twice"),
        ] {
            let error = parse(name, &Settings::default()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(cause), "{name}: {error}");
        }
    }
}
