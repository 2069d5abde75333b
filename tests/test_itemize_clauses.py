"""Sentences written to trip the itemizer: brain MRI, head CT, chest and ultrasound, in several styles."""

import pytest

from monai_itemclip.reports import itemize


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


NORMAL = lines("""
    No acute intracranial abnormality.
    No intracranial haemorrhage, mass effect or midline shift.
    No hemorrhage, large territorial infarct, or extra-axial fluid collection.
    There is no evidence of acute infarction, hemorrhage, hydrocephalus or mass lesion.
    No hemorrhage, mass, midline shift.
    No mass effect and no midline shift.
    The ventricles and sulci are normal in size and configuration for age.
    Ventricles, cisterns and sulci are age-appropriate.
    Grey-white matter differentiation is preserved.
    The basal cisterns are patent.
    The visualised paranasal sinuses and mastoid air cells are clear.
    The mastoid air cells are well aerated.
    The orbits, calvarium and overlying soft tissues are unremarkable.
    The major intracranial flow voids are maintained.
    No abnormal enhancement following gadolinium administration.
    No restricted diffusion to suggest an acute infarct.
    There is no diffusion restriction.
    The brain parenchyma shows normal signal intensity and morphology.
    The corpus callosum is normal in size, shape and signal.
    The pituitary gland, infundibulum and Meckel caves are normal.
    The ventricles are not dilated.
    The midline is not shifted.
    Midline structures are central.
    No skull fracture is identified.
    Haemorrhage is not seen.
    Acute infarct, haemorrhage and mass were not detected.
    Pathological contrast enhancement was not observed.
    Negative for acute hemorrhage.
    Neither hemorrhage nor infarct is seen.
    Normal CT of the head.
    Unremarkable MRI brain with and without contrast.
    Within normal limits.
    Negative.
    NAD.
    Hemorrhage: None.
    Mass effect: absent.
    Extra-axial spaces: Normal.
    Midline shift: No
    No focal parenchymal signal abnormality.
    No space-occupying lesion.
    The lungs are clear without focal consolidation, effusion or pneumothorax.
    The lungs are free of infiltrate.
    The liver is normal in size and echotexture with no focal lesion.
    The liver is homogeneous, with smooth contours.
    The gallbladder is thin-walled and free of calculi.
    The gallbladder is well distended, with no stones, sludge or wall thickening.
    No intra- or extrahepatic biliary dilatation.
    The common bile duct is not dilated, measuring 4 mm.
    The portal vein is patent with hepatopetal flow.
    Negative sonographic Murphy sign.
    No free fluid.
    Free fluid is not seen in the pouch of Douglas.
    The right kidney measures 10.8 cm. The left kidney measures 11.2 x 5.0 cm. No hydronephrosis.
    The spleen measures 10 cm and is normal.
    Both kidneys are of normal size, shape and position, with preserved corticomedullary differentiation.
    The pancreas is obscured by bowel gas. The liver is normal.
    The aorta is of normal calibre.
    The thyroid is homogeneous with normal vascularity.
    No discrete thyroid nodules or cervical lymphadenopathy.
    No suspicious solid or cystic mass in either breast. BI-RADS 1.
    No sonographic evidence of malignancy. Routine annual screening is recommended.
    No axillary adenopathy.
    The common femoral, femoral and popliteal veins are fully compressible, with normal phasic flow.
    No evidence of deep vein thrombosis in the left leg.
    No hemodynamically significant stenosis. Antegrade flow in both vertebral arteries.
    No flow-limiting stenosis.
    No increased flow in the epididymis. Both testes are normal.
    Single live intrauterine pregnancy in cephalic presentation. Fetal heart rate is 142 bpm. Amniotic fluid is normal.
    The placenta is anterior, with no previa.
    The uterus is anteverted and normal in size. No adnexal mass.
    The previously seen left effusion has resolved.
    Normal study. Clinical correlation is recommended.
    Normal study. If symptoms persist, MRI could be considered to exclude an infarct.
    No fracture. Compared with the study of 3 May 2021. Electronically signed by Dr. A. Reader.
    History of breast cancer. No metastasis.
    65-year-old woman with headache. No hemorrhage.
    Axial images were obtained without contrast. No hemorrhage.
    Motion artefact limits the study. No haemorrhage.
    No aneurysm, stenosis, or occlusion of the anterior, middle or posterior cerebral arteries.
    No lymph nodes of pathological size in the neck, supraclavicular fossa and axilla.
    NO ACUTE HEMORRHAGE, MASS EFFECT OR HYDROCEPHALUS.
    There is no shift of the midline structures.
    No evidence of haemorrhage, e.g. subdural or extradural.
    No white matter changes.
    No acute findings.
    Thin walled gallbladder containing no calculi.
    The fourth ventricle is in the midline and of normal width.
    Gallbladder: No stones. Wall thickness 2 mm. Pancreas: Not well seen.
    Thyroid ultrasound. Right lobe: 5.0 x 1.8 x 1.6 cm. No nodule.
    No mass.&nbsp;Discussed with Dr. José Müller. Ann Example, MD
    Post-contrast images show no enhancing lesion.
    The urinary bladder is adequately filled and shows a smooth wall.
    BPD 8.2 cm, FL 6.1 cm. EFW 1900 g (45th percentile). IMPRESSION: Normal growth.
    Left ICA PSV 80 cm/s. No stenosis.
    The left nodule, which was seen in the previous study, is not seen in the current study.
    The appendix is normal and there is no free air.
""")

# Each is one finding, and every word of it counts.
WHOLE = lines("""
    No change in the 8 mm nodule.
    No significant interval change in the left frontal meningioma.
    No interval growth of the right acoustic schwannoma.
    No increase in size of the left subdural hematoma.
    No decrease in the right pleural effusion.
    No improvement in hydrocephalus.
    The left thalamic lesion has not changed.
    The right parietal mass does not enhance.
    The left MCA aneurysm shows no enhancement.
    Cannot exclude an infarct.
    A small left subdural haematoma cannot be entirely excluded.
    Early ischaemia is not excluded.
    Torsion can't be ruled out.
    No hemorrhage within the left frontal infarct.
    No flow in the left internal carotid artery.
    There is no colour Doppler flow within the right testis.
    No fetal cardiac activity.
    Fetal heart motion is not seen.
    Absent end-diastolic flow in the umbilical artery.
    No intrauterine pregnancy is identified.
    The left popliteal vein is not compressible.
    The right femoral vein is non-compressible.
    The right femoral vein is partially compressible.
    The portal vein is not patent.
    The left vertebral artery is no longer patent.
    The left kidney is not visualised.
    The gallbladder is surgically absent.
    The septum pellucidum is absent.
    Absent left vertebral artery flow void.
    Loss of the normal grey-white differentiation in the right insula.
    The ventricles are larger than normal.
    The liver echotexture is not normal.
    Appearances suggest normal pressure hydrocephalus.
    Patent foramen ovale.
    The internal os is open.
    The left frontal meningioma displaces normal brain.
    The right frontal shunt is intact.
    This left cerebellar lesion was not seen on the prior study.
    The left subdural collection has not resolved.
    The haematoma has almost completely resolved.
    Near complete resolution of the right effusion.
    A nodule without calcification is seen in the left upper lobe.
    Hypodense area with no mass effect in the right parietal lobe.
    Oval hypoechoic mass in the left breast at 2 o'clock, with smooth margins.
    Biopsy of the 14 mm left breast mass is recommended.
    Follow-up CT shows a new right occipital infarct.
    Status post left pterional craniotomy.
    Right hemithyroidectomy was performed.
    Blooming artefact in the left putamen.
    Comet-tail artifact in the gallbladder wall.
    The spleen measures 17 cm.
    The abdominal aorta measures 5.6 cm.
    The common bile duct measures 12 mm.
    Fetal heart rate is 80 bpm.
    Free fluid in the pelvis.
    Positive sonographic Murphy sign.
    Midline shift: 7 mm to the left.
    Hemorrhage: present, in the left putamen.
    BI-RADS 4.
    TI-RADS 5 nodule in the right lobe.
    Non-enhancing T2 hyperintense lesion in the left temporal lobe.
    Non-obstructing 4 mm calculus in the Lt. kidney.
    A 1.2 x 0.8 cm cyst, i.e. a simple one, in the R. ovary.
    Mass of approx. 3 cm. in diameter in the left lobe.
    Left frontal glioma vs. metastasis.
    Clear cell carcinoma of the left kidney.
    Open fracture of the left frontal bone.
    Symmetric T2 hyperintensity of both thalami.
    Homogeneous enhancement of the left tentorial mass.
    Low-lying placenta.
    Empty sella.
    Mega cisterna magna in the posterior fossa.
    70% stenosis of the right ICA.
    Retrograde flow in the left vertebral artery.
    Mucosal thickening of the left maxillary sinus.
    The left maxillary sinus is not aerated.
    Age-appropriate cerebral atrophy.
    Not only the left but also the right lobe holds nodules.
    The right ovarian cyst is no larger than before.
    The left renal mass is not well seen.
    Known left frontal glioma, unchanged.
    The left hippocampus is smaller than the right.
    Blood is seen in the left lateral ventricle after contrast administration.
    Air in the portal vein.
    No normal left ovarian tissue is seen.
    The cervix is short.
    Polyhydramnios.
    No edema surrounding a 2 cm left meningioma.
    No intracranial hemorrhage following left craniotomy.
    No change in size, shape or number of the liver metastases.
    There is no significant change in the size and appearance of the left frontal lesion.
    No more than mild stenosis of the left ICA.
    The left testis shows no vascularity.
    Enlarged but otherwise normal spleen.
    A cyst with no septations, nodules or flow is seen in the right ovary.
    A 2 cm cyst, without septations, in the left kidney.
    A mass, normal in signal, in the left lobe.
    Patient with history of stroke has encephalomalacia in the left frontal lobe.
    Contrast material pools in the left sylvian fissure.
    Normal flow on the right, none on the left.
    No effusion on the right, present on the left.
    The effusion is not seen on the right but persists on the left.
    Fracture of the left 2. rib.
    Left ICA PSV 320 cm/s.
    EFW is at the 3rd centile.
    Tonsils are below the foramen magnum on this scan.
""")

# sentence | what must be kept, in one item | what must be gone
MIXED = lines("""
    No effusion, but a small pneumothorax. | small pneumothorax | effusion
    No effusion, small left pneumothorax. | small left pneumothorax | effusion
    No effusion small left pneumothorax | small left pneumothorax | effusion
    No haemorrhage, old right cerebellar infarct. | right cerebellar infarct | haemorrhage
    No fracture, subdural hematoma is present. | subdural hematoma | fracture
    No fracture, scalp hematoma. | scalp hematoma | fracture
    No hemorrhage or mass, chronic microvascular change. | microvascular | hemorrhage
    No hemorrhage, mass or shift, chronic lacunar infarct in the pons. | lacunar infarct | hemorrhage
    No mass is seen, atelectasis or scar at the left base. | atelectasis or scar at the left base | mass
    No hydronephrosis and a 5 mm stone in the left kidney. | 5 mm stone in the left kidney | hydronephrosis
    No hemorrhage; left MCA infarct. | left MCA infarct | hemorrhage
    No hemorrhage - left MCA infarct. | left MCA infarct | hemorrhage
    No fracture and there is a right scalp hematoma. | right scalp hematoma | fracture
    There is no hemorrhage, however the left MCA is dense. | left MCA is dense | hemorrhage
    Although there is no fracture, soft tissue swelling overlies the left orbit. | swelling, left orbit | fracture
    No abnormality other than a pineal cyst. | pineal cyst | abnormality
    Apart from a left arachnoid cyst, the brain is normal. | left arachnoid cyst | normal
    Normal study except for mild sinusitis. | sinusitis | Normal
    Small left effusion, otherwise normal. | left effusion | normal
    Cholelithiasis without cholecystitis. | Cholelithiasis | cholecystitis
    Left frontal contusion with no midline shift. | Left frontal contusion | shift
    Hepatomegaly, spleen is normal. | Hepatomegaly | spleen
    Fatty liver and normal gallbladder. | Fatty liver | gallbladder
    Fluid in the pelvis, ovaries are normal. | Fluid in the pelvis | ovaries
    Cardiomegaly, effusion is not seen. | Cardiomegaly | effusion
    Normal ventricles, pineal cyst. | pineal cyst | ventricles
    Normal ventricles, cavum vergae. | cavum vergae | Normal
    The liver is normal in size and diffusely echogenic. | liver, echogenic | normal
    The liver is normal in size and bright. | liver, bright | normal
    The left kidney is normal in size but contains a 2 cm cyst. | left kidney, 2 cm cyst | normal
    The right ovary is normal apart from a 3 cm dermoid. | right ovary, dermoid | normal
    The right kidney shows no hydronephrosis but a lower pole stone. | right kidney, stone | hydronephrosis
    In the left lobe, no nodule but a colloid cyst. | left lobe, colloid cyst | nodule
    No stone in the left kidney, but there is a cyst. | left kidney, cyst | stone
    No left pleural effusion, but a small pneumothorax. | pneumothorax | left
    The left kidney is normal, but the right kidney is atrophic. | right kidney is atrophic | left
    The left kidney is normal and the liver is enlarged. | liver is enlarged | left
    The left ovary is normal; there is ascites. | ascites | left
    The right ICA is patent and the left is occluded. | left is occluded, ICA | right
    The left kidney measures 11 cm. It contains a 2 cm cyst. | left kidney, 2 cm cyst | 11
    The right kidney measures 10 cm. There is moderate hydronephrosis. | right kidney, hydronephrosis | 10
    The left ovary is normal. A 3 cm mass is seen. | 3 cm mass | left
    An 8 mm left lower lobe nodule, for which follow-up is recommended. | 8 mm left lower lobe nodule | follow
    Right thyroid nodule, recommend FNA. | Right thyroid nodule | FNA
    Left breast mass (biopsy is advised). | Left breast mass | biopsy
    In this patient with a history of melanoma, there is a left frontal lesion. | left frontal lesion | melanoma
    History of trauma, left subdural hematoma. | left subdural hematoma | trauma
    Despite motion artifact, a right pontine infarct is seen. | right pontine infarct | motion
    The study is limited by bowel gas, but gallstones are seen. | gallstones | bowel
    No effusion.Small left pneumothorax.No fracture. | Small left pneumothorax | effusion, fracture
    no hemorrhage. left parietal infarct. no shift. | left parietal infarct | hemorrhage, shift
    The liver is normal.5 mm left renal stone. | 5 mm left renal stone | liver
    NO HEMORRHAGE, BUT AN OLD LEFT LACUNAR INFARCT. | LEFT LACUNAR INFARCT | HEMORRHAGE
    The left effusion has resolved, but the right has increased. | right has increased | resolved
    Hemorrhage: none, old left infarct. | old left infarct | Hemorrhage
    No acute infarct, chronic small vessel disease and mild atrophy. | small vessel disease, atrophy | acute
    No new lesion, stable left frontal metastasis. | left frontal metastasis | new
    There is no shift, with effacement of the left sulci. | effacement of the left sulci | shift
    The gallbladder is normal with a 4 mm polyp. | gallbladder, polyp | normal
    BI-RADS 4, biopsy is recommended. | BI-RADS 4 | biopsy
    No haemorrhage / left MCA infarct | left MCA infarct | haemorrhage
    No bleed, chronic infarct or gliosis in the left pons. | infarct or gliosis in the left pons | bleed
    A left thyroid nodule. TI-RADS 5. | left thyroid nodule, TI-RADS 5 | :
    Short cervix, no funnelling. | Short cervix | funnelling
    Normal liver, spleen 19 cm. | spleen 19 cm | liver
    The spleen measures 19 cm, with normal echotexture. | spleen measures 19 cm | normal
    The placenta is over the os, no bleeding. | placenta is over the os | bleeding
    Left ICA 70%, right ICA normal. | Left ICA 70% | right
    Normal liver, gallstones. | gallstones | liver
    A left frontal mass. It measures 3 cm. | left frontal mass, 3 cm | :
    The aorta measures 28 mm. It is wider than normal. | aorta, wider | 28
    Left cyst, [**Hospital 12**] ___ XXXX. | Left cyst | Hospital, ___, XXXX
""")


@pytest.mark.parametrize("report", NORMAL)
def test_normal_statements_give_nothing(report):
    assert itemize(report) == []


@pytest.mark.parametrize("sentence", WHOLE)
def test_findings_that_look_normal_or_negated_are_kept_whole(sentence):
    assert itemize(f"The skin is normal. {sentence} No rib fracture.") == [sentence]


@pytest.mark.parametrize("case", MIXED)
def test_only_the_abnormal_clause_is_kept(case):
    report, kept, gone = case.split(" | ")
    (item,) = itemize(report)
    assert all(words in item for words in kept.split(", ")), item
    assert not any(words in item for words in gone.split(", ")), item


@pytest.mark.parametrize(
    ("report", "item"),
    [
        ("Interval resolution of the right effusion; the left persists.", "effusion: the left persists."),
        ("The right pneumothorax has resolved; the left is unchanged.", "pneumothorax: the left is unchanged."),
        ("No hydronephrosis on the right; moderate on the left.", "hydronephrosis: moderate on the left."),
        ("The right effusion has resolved. The left one persists.", "effusion: The left one persists."),
        ("No right effusion. The left kidney is small.", "The left kidney is small."),
    ],
)
def test_a_clause_about_the_other_side_gets_its_finding_back(report, item):
    assert itemize(report) == [item]
