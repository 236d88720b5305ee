use crate::wire::{Span, Splice};

#[test]
fn edits_apply_in_the_order_of_the_source() {
    type Edit = (u32, u32, &'static str);
    let cases: &[(&[Edit], &str)] = &[
        (&[], "012345"),
        (&[(0, 6, "")], ""),
        (&[(4, 5, "bb"), (1, 3, "a")], "0a3bb5"),
        (&[(6, 6, ">"), (0, 0, "<")], "<012345>"),
        (&[(2, 2, "a"), (5, 6, ""), (2, 2, "b"), (2, 2, "c")], "01abc234"),
        (&[(2, 4, "X"), (4, 4, ")"), (2, 2, "("), (4, 5, "Y")], "01(X)Y5"),
        (&[(3, 3, "."); 12], "012............345"),
    ];
    for &(edits, expected) in cases {
        let mut splice = Splice::new(b"012345");
        for &(start, end, with) in edits {
            let span = if start == end { Span::at(start) } else { Span { start, end } };
            splice.replace(span, with.as_bytes());
        }
        assert_eq!(splice.to_vec(), expected.as_bytes());
        assert_eq!(splice.len(), expected.len());
        assert_eq!(splice.pieces().collect::<Vec<_>>().concat(), expected.as_bytes());
        assert!(splice.pieces().all(|piece| !piece.is_empty()));
        let mut out = b"kept".to_vec();
        splice.write_to(&mut out);
        assert_eq!(out, format!("kept{expected}").as_bytes());
    }
}
