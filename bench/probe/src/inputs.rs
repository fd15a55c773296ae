//! Inputs that every contender makes alike, so that their answers can be compared.

use std::error::Error;

pub struct Input {
    pub name: String,
    pub is_integer: bool,
    pub dims: Vec<usize>,
    /// That of every element, if they are not to vary.
    value: Option<f32>,
    /// Its bytes, if they come from a file.
    read: Option<Vec<u8>>,
}

impl Input {
    /// Reads `NAME:f32|i64:1x3x224x224[:VALUE|:@FILE]`.
    pub fn parse(text: &str) -> Result<Self, Box<dyn Error>> {
        let (text, file) = text.split_once(":@").map_or((text, None), |(text, file)| (text, Some(file)));
        let [name, element, dims, ref value @ ..] = text.split(':').collect::<Vec<_>>()[..] else {
            return Err(crate::USAGE.into());
        };
        Ok(Self {
            name: name.into(),
            is_integer: element == "i64",
            dims: dims.split('x').map(str::parse).collect::<Result<_, _>>()?,
            value: value.first().map(|value| value.parse()).transpose()?,
            read: file.map(std::fs::read).transpose()?,
        })
    }

    /// Floats from 0 to 1, or integers below 64. `openvino_bench.cpp` has the same formula.
    pub fn bytes(&self) -> Vec<u8> {
        let element = |index: u32| {
            let fraction = (index.wrapping_mul(2_654_435_761) >> 16) as f32 / 65536.0;
            match self.is_integer {
                true => (self.value.unwrap_or(64.0 * fraction) as i64).to_ne_bytes().to_vec(),
                false => self.value.unwrap_or(fraction).to_ne_bytes().to_vec(),
            }
        };
        self.read.clone().unwrap_or_else(|| (0..self.dims.iter().product::<usize>() as u32).flat_map(element).collect())
    }
}
