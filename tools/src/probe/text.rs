//! A report for people.

use super::report::{DeviceReport, PortReport, Report};
use crate::outcome::plain;

pub fn render(report: &Report) -> String {
    let host = &report.host;
    let limit = host.locked_memory_limit.map_or("unlimited".into(), |n| format!("{n} bytes"));
    let mut lines = vec![list([
        Some(format!("bellpull {}", host.bellpull)),
        host.kernel.as_ref().map(|release| format!("Linux {release}")),
        host.mlx5_core.as_ref().map(|version| format!("mlx5_core {version}")),
        Some(host.architecture.into()),
        Some(format!("{}-byte pages", host.page_size)),
        Some(format!("locked memory {limit}")),
    ])];
    for device in &report.devices {
        lines.push(String::new());
        lines.extend(device_lines(device));
    }
    for finding in &report.findings {
        lines.extend([String::new(), finding.clone()]);
    }
    lines.iter().map(|line| plain(line)).collect::<Vec<_>>().join("\n")
}

fn device_lines(device: &DeviceReport) -> Vec<String> {
    let what = list([
        device.product.map(Into::into),
        device.part_id.map(|part| format!("part {part}")),
        device.firmware.as_ref().map(|version| format!("firmware {version}")),
        device.board_id.as_ref().map(|board| format!("board {board}")),
        device.bus_address.clone(),
    ]);
    let mut lines = vec![format!("{}: {what}", device.name).trim_end_matches([':', ' ']).into()];
    let mut row = |label: &str, text: &str| lines.push(format!("  {label:<10} {text}"));
    if let Some(interface) = device.interface {
        row(
            "interface",
            if interface == "model" { "model (software, no card)" } else { interface },
        );
        let doorbells = device.doorbells.join(", ");
        row("doorbells", if doorbells.is_empty() { "none" } else { &doorbells });
    }
    for port in &device.ports {
        row(&format!("port {}", port.number), &port_text(port));
    }
    for transport in &device.transports {
        match (transport.usable, device.interface) {
            (true, _) => row(transport.name, &format!("works: {}", transport.reason)),
            (false, Some(_)) => row(transport.name, &format!("unusable: {}", transport.reason)),
            // The one reason is among the findings.
            (false, None) => {}
        }
    }
    device.findings.iter().for_each(|finding| row("note", finding));
    lines
}

fn port_text(port: &PortReport) -> String {
    let gids = port.gids.as_ref().map(|gids| match gids.infiniband {
        0 if port.link_layer == Some("ethernet") => {
            format!("GIDs: {} RoCE v2, {} RoCE v1", gids.roce_v2, gids.roce_v1)
        }
        count => format!("GIDs: {count}"),
    });
    list([
        Some(port.state.unwrap_or("state unknown").into()),
        port.physical_state.clone(),
        port.link_layer.map(Into::into),
        port.rate.clone(),
        port.mtu.map(|mtu| format!("MTU {mtu}")),
        gids,
    ])
}

fn list(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_card_wrote_cannot_steer_the_terminal() {
        let device = DeviceReport { board_id: Some("\x1b[2J\n".into()), ..DeviceReport::new("x") };
        let host = super::super::Host::read();
        let text = render(&Report { format: 1, host, devices: vec![device], findings: vec![] });
        assert!(text.ends_with("x: board \\u{1b}[2J\\n"), "{text}");
    }
}
