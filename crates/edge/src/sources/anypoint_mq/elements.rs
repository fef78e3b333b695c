//! Takes the objects out of a JSON array while it arrives. Ten of the largest messages make a reply
//! of over 100 MB, which must never be in memory whole.

/// Room for a body of 10 MB in which every character is escaped.
const LARGEST_ELEMENT: usize = 64 << 20;

/// Finds where each element ends. Whether an element is valid is left to a JSON parser.
#[derive(Default)]
pub struct Elements {
    element: Vec<u8>,
    /// 1 between the elements, and more within one.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    has_ended: bool,
}

/// The text is not an array of objects, or one of them is too large.
#[derive(Debug, PartialEq)]
pub struct Malformed;

impl Elements {
    /// Gives the elements that end in this part of the text.
    pub fn feed(&mut self, part: &[u8]) -> Result<Vec<Vec<u8>>, Malformed> {
        let mut finished = Vec::new();
        for &byte in part {
            if self.depth < 2 {
                self.between_elements(byte)?;
                continue;
            }
            self.element.push(byte);
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            if self.depth == 1 {
                finished.push(std::mem::take(&mut self.element));
            }
        }
        if self.element.len() > LARGEST_ELEMENT {
            return Err(Malformed);
        }
        Ok(finished)
    }

    pub fn finish(self) -> Result<(), Malformed> {
        self.has_ended.then_some(()).ok_or(Malformed)
    }

    fn between_elements(&mut self, byte: u8) -> Result<(), Malformed> {
        match (self.depth, byte) {
            (0, b'[') if !self.has_ended => self.depth = 1,
            (1, b'{') => {
                self.depth = 2;
                self.element.push(byte);
            }
            (1, b']') => {
                self.depth = 0;
                self.has_ended = true;
            }
            (1, b',') => {}
            _ if byte.is_ascii_whitespace() => {}
            _ => return Err(Malformed),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str, part_size: usize) -> Result<Vec<String>, Malformed> {
        let mut elements = Elements::default();
        let mut found = Vec::new();
        for part in text.as_bytes().chunks(part_size) {
            let finished = elements.feed(part)?.into_iter();
            found.extend(finished.map(|it| String::from_utf8(it).unwrap()));
        }
        elements.finish().map(|()| found)
    }

    #[test]
    fn elements_are_the_same_wherever_the_text_is_cut() {
        let objects = [r#"{"a": "}]\\", "b": [{"c": "\"}é"}]}"#, "{}"];
        let text = format!(" [ {} ]\n", objects.join(" ,\n"));
        for part_size in 1..=text.len() {
            assert_eq!(split(&text, part_size).unwrap(), objects);
        }
    }

    #[test]
    fn only_one_whole_array_of_objects_will_do() {
        for text in ["", "{}", "[{}", "[1]", "[][]", "<html>"] {
            assert_eq!(split(text, 1), Err(Malformed), "{text}");
        }
    }
}
